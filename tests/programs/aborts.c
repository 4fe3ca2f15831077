// Launches 100 kernels, and then aborts in the named way.
#include "check.h"
#include "gpu.h"

#undef NDEBUG
#include <assert.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>

static sigjmp_buf recovery;

static void recover(int signal) { siglongjmp(recovery, signal); }

static void *abort_on_thread(void *unused) {
    (void)unused;
    abort();
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    const char *way = argv[1];
    OK(gpu_launch("kernel", 1000, 100, 0));
    OK(gpu_sync());
    assert(!is(way, "assert"));
    if (is(way, "raise")) raise(SIGABRT);
    if (is(way, "thread")) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, abort_on_thread, NULL) == 0);
        pthread_join(thread, NULL);
    }
    if (is(way, "recover")) {
        signal(SIGABRT, recover);
        if (sigsetjmp(recovery, 1)) {
            OK(gpu_launch("later", 1000, 5, 0));
            OK(gpu_sync());
            return 7;
        }
    }
    abort();
}
