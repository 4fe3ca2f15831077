// A program to attach to. It starts CUDA, prints a line, and then does what its argument says until there is a file
// called "end". It checks that its own state is never disturbed, and prints how often CUPTI was finalized.
#include "check.h"
#include "gpu.h"

#include <dlfcn.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/epoll.h>

static bool goes_on(void) { return access("end", F_OK) != 0; }

static int replayers;
static bool take_turns;

static void *serve(void *number) {
    int stream = (intptr_t)number + 1;
    static pthread_mutex_t capturing = PTHREAD_MUTEX_INITIALIZER, turn = PTHREAD_MUTEX_INITIALIZER;
    void *graph;
    pthread_mutex_lock(&capturing);
    OK(gpu_capture_begin(stream));
    OK(gpu_launch("node", 2000, 3, stream));
    OK(gpu_capture_end(stream, &graph));
    pthread_mutex_unlock(&capturing);
    while (goes_on()) {
        if (take_turns) pthread_mutex_lock(&turn);
        OK(gpu_launch("kernel", 100000, 5, stream));
        if (stream <= replayers) OK(gpu_replay(graph, stream));
        OK(gpu_sync_stream(stream));
        if (take_turns) {
            pthread_mutex_unlock(&turn);
            usleep(2000);
        }
    }
    return NULL;
}

// Spins with all the bits of an AVX register set, and checks that its upper half keeps them.
static void hold_wide_register(void) {
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx")) return;
    unsigned signs, rounds = 3000000;
    __asm__ volatile("vcmptrueps %%ymm7, %%ymm7, %%ymm7; 1: dec %1; jnz 1b; vmovmskps %%ymm7, %0; vzeroupper"
                     : "=r"(signs), "+r"(rounds)
                     :
                     : "xmm7", "cc");
    CHECK(signs == 0xff);
#endif
}

// Never waits, lives in the allocator and in AVX code by turns, and keeps sums meanwhile.
static void churn(void) {
    while (goes_on()) {
        hold_wide_register();
        double sums[4] = {0};
        for (int round = 0; round < 20000; round++) {
            void *volatile block = malloc(2000 + round);
            free(block);
            for (int lane = 0; lane < 4; lane++) sums[lane] += lane + round;
        }
        for (int lane = 0; lane < 4; lane++) CHECK(sums[lane] == 20000.0 * lane + 19999.0 * 10000);
        OK(gpu_launch("kernel", 1000, 1, 0));
    }
}

static void load(void) {
    while (goes_on()) {
        for (int round = 0; round < 20; round++) OK(dlclose(dlopen("libresolv.so.2", RTLD_NOW)));
        OK(gpu_launch("kernel", 1000, 1, 0));
        usleep(50);
    }
}

static void idle(const char *how) {
    int descriptor = epoll_create1(0);
    while (goes_on()) {
        if (strcmp(how, "sleep") == 0) OK(usleep(300000));
        if (strcmp(how, "poll") == 0) OK(poll(NULL, 0, 300));
        if (strcmp(how, "epoll") == 0) OK(epoll_wait(descriptor, &(struct epoll_event){0}, 1, 300));
        OK(gpu_launch("kernel", 1000, 1, 0));
    }
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    sigset_t before = {0}, after = {0};
    sigaddset(&before, SIGUSR1);
    OK(sigprocmask(SIG_SETMASK, &before, NULL));
    OK(gpu_launch("kernel", 1000, 1, 0));
    puts("ready");
    fflush(stdout);

    take_turns = is(arguments[1], "turns");
    if (take_turns || is(arguments[1], "threads") || is(arguments[1], "replayers")) {
        replayers = is(arguments[1], "replayers") ? 4 : 1;
        pthread_t threads[4];
        for (intptr_t index = 0; index < 4; index++) OK(pthread_create(&threads[index], NULL, serve, (void *)index));
        for (int index = 0; index < 4; index++) OK(pthread_join(threads[index], NULL));
    } else if (strcmp(arguments[1], "malloc") == 0) {
        churn();
    } else if (strcmp(arguments[1], "loader") == 0) {
        load();
    } else {
        idle(arguments[1]);
    }
    OK(sigprocmask(SIG_SETMASK, NULL, &after));
    CHECK(sigismember(&after, SIGUSR1) && !sigismember(&after, SIGTERM));
    unsigned (*finalized)(void) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "fakeTimesFinalized");
    printf("%u\n", finalized());
}
