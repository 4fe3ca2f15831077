// Two builds, with and without SECOND, have the same code at other lines.
#include <cuda_runtime_api.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>

const void *fakeRegisterKernel(const char *name);

void run(const void *kernel, void **arguments) {
#ifndef SECOND
    if (cudaLaunchKernel(kernel, (dim3){1, 1, 1}, (dim3){1, 1, 1}, arguments, 0, NULL)) abort(); // first build
#else
    if (cudaLaunchKernel(kernel, (dim3){1, 1, 1}, (dim3){1, 1, 1}, arguments, 0, NULL)) abort(); // second build
#endif
}

static void *work(void *unused) {
    uint64_t duration_ns = 1000;
    const void *kernel = fakeRegisterKernel("from_thread");
    for (int launch = 0; launch < 100; launch++) run(kernel, (void *[]){&duration_ns});
    return unused;
}

void launch_on_a_thread(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    pthread_join(thread, NULL);
}
