// Stands in for PyTorch's caching allocator. Each block has a segment of its own, of a multiple of 2 MiB, which a later
// block of that rounded size reuses. When the driver is out of memory, it frees the cache and tries again.
#include "c10.h"
#include "gpu.h"

#include <pthread.h>

enum { SEGMENT = 2 << 20, MAX_CACHED = 4096 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    void *address;
    size_t bytes;
} cache[MAX_CACHED];
static size_t cached, allocated, reserved;
size_t c10_peak;

static size_t rounded(size_t bytes) { return (bytes + SEGMENT - 1) / SEGMENT * SEGMENT; }

void c10_empty_cache(void) {
    while (cached > 0) {
        gpu_free(cache[--cached].address);
        reserved -= cache[cached].bytes;
    }
}

static void *segment(size_t bytes) {
    void *address;
    for (size_t i = cached; i-- > 0;)
        if (cache[i].bytes == bytes) {
            address = cache[i].address;
            cache[i] = cache[--cached];
            return address;
        }
    if (gpu_malloc(&address, bytes) != 0) {
        c10_empty_cache();
        if (gpu_malloc(&address, bytes) != 0) return NULL;
    }
    reserved += bytes;
    return address;
}

void *c10_allocate(size_t bytes) {
    pthread_mutex_lock(&lock);
    void *address = segment(rounded(bytes));
    if (address) {
        allocated += bytes;
        if (allocated > c10_peak) c10_peak = allocated;
        report_usage(address, bytes, allocated, reserved, FIRST_GPU);
    } else {
        report_failure(bytes, allocated, reserved, FIRST_GPU);
    }
    pthread_mutex_unlock(&lock);
    return address;
}

void c10_free(void *address, size_t bytes) {
    pthread_mutex_lock(&lock);
    if (cached == MAX_CACHED) c10_empty_cache();
    cache[cached].address = address;
    cache[cached++].bytes = rounded(bytes);
    allocated -= bytes;
    report_usage(address, -(int64_t)bytes, allocated, reserved, FIRST_GPU);
    pthread_mutex_unlock(&lock);
}
