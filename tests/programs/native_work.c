// Stands in for a library that keeps the host from launching, such as NVRTC.
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

static long now_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

// Nearly all of its time is in the C library.
void compute(int duration_ms) {
    static char buffer[1 << 16];
    void *(*volatile fill)(void *, int, size_t) = memset;
    for (long end = now_ms() + duration_ms; now_ms() < end;) fill(buffer, 1, sizeof buffer);
}

// Any stop of the thread would end epoll_wait with EINTR, even without a signal handler.
void wait_for(int duration_ms) {
    int descriptor = epoll_create1(0);
    struct epoll_event event;
    if (epoll_wait(descriptor, &event, 1, duration_ms) != 0) abort();
    close(descriptor);
}
