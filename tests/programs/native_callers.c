// native_callers ROUNDS [MODE...]: launches one kernel from several places. A comment names each line that a test expects.
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

const void *fakeRegisterKernel(const char *name);

static const void *kernel;
static uint64_t duration_ns = 1000;
static void *arguments[] = {&duration_ns};

#define LAUNCH() if (cudaLaunchKernel(kernel, (dim3){1, 1, 1}, (dim3){1, 1, 1}, arguments, 0, NULL)) abort()

__attribute__((noipa)) static void first(void) {
    LAUNCH(); // first
}

__attribute__((always_inline)) static inline void inlined(void) {
    LAUNCH(); // inlined
}

__attribute__((noipa)) static void second(void) {
    inlined();
    inlined();
}

// GCC describes this frame with DWARF expressions.
__attribute__((noipa)) static void realigned(int bytes) {
    volatile char aligned[64] __attribute__((aligned(64))), variable[bytes];
    aligned[0] = variable[0] = 0;
    LAUNCH(); // realigned
    aligned[1] = aligned[0] + variable[0];
}

static void *on_thread(void *unused) {
    LAUNCH(); // thread
    return unused;
}

static void on_coroutine(void) { LAUNCH(); }

static void run_coroutine(void) {
    static char stack[1 << 20];
    ucontext_t caller, coroutine;
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    coroutine.uc_link = &caller;
    makecontext(&coroutine, on_coroutine, 0);
    swapcontext(&caller, &coroutine);
}

static void run_plugin(const char *path) {
    void *plugin = dlopen(path, RTLD_NOW);
    void (*run)(const void *, void **) = dlsym(plugin, "run");
    run(kernel, arguments);
    printf("%p\n", (void *)run);
    dlclose(plugin);
}

int main(int count, char **words) {
    kernel = fakeRegisterKernel("shared");
    void *block;
    if (cudaMalloc(&block, 1 << 20)) abort(); // allocation
    for (int round = atoi(words[1]); round > 0; round--) {
        first();
        second();
        realigned(count);
        for (int word = 2; word < count; word++) {
            pthread_t thread;
            if (!strcmp(words[word], "thread")) {
                pthread_create(&thread, NULL, on_thread, NULL);
                pthread_join(thread, NULL);
            } else if (!strcmp(words[word], "hang")) {
                duration_ns = 60000000000;
                LAUNCH(); // hang
            } else if (!strcmp(words[word], "coroutine")) {
                run_coroutine();
            } else {
                run_plugin(words[word]);
            }
        }
        cudaDeviceSynchronize();
    }
}
