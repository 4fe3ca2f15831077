// Preloaded into the real CPU build of PyTorch, this reports each of its tensors as a block on the first GPU.
#include "c10.h"

#include <pthread.h>
#include <stdlib.h>

enum { HEADER = 64 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static size_t allocated;
size_t cpu_as_gpu_peak;

void *allocate(size_t bytes) __asm__("_ZN3c109alloc_cpuEm");
void release(void *address) __asm__("_ZN3c108free_cpuEPv");

static void report(void *address, int64_t bytes) {
    pthread_mutex_lock(&lock);
    allocated += bytes;
    if (allocated > cpu_as_gpu_peak) cpu_as_gpu_peak = allocated;
    report_usage(address, bytes, allocated, cpu_as_gpu_peak, FIRST_GPU);
    pthread_mutex_unlock(&lock);
}

void *allocate(size_t bytes) {
    void *start;
    if (bytes == 0 || posix_memalign(&start, HEADER, HEADER + bytes) != 0) return NULL;
    *(size_t *)start = bytes;
    report((char *)start + HEADER, bytes);
    return (char *)start + HEADER;
}

void release(void *address) {
    if (!address) return;
    void *start = (char *)address - HEADER;
    report(address, -*(int64_t *)start);
    free(start);
}
