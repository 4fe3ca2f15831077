// Stream writes into host memory. A thread makes each when its stream gets there, as the GPU would.
// With FAKE_CUDA_NO_STREAM_WRITES the driver refuses them.
#include "driver.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

enum { MAX_PENDING = 1 << 14, POLL_NS = 500000 };

static struct {
    _Atomic uint32_t *word;
    uint32_t value;
    uint64_t time;
} pending[MAX_PENDING];
static int count;
static bool has_thread;
static _Atomic unsigned long written;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

unsigned long fakeMarkers(void) { return written; }

// Call with the lock.
static void write_due(void) {
    uint64_t now = read_clock(CLOCK_MONOTONIC);
    int kept = 0;
    for (int i = 0; i < count; i++)
        if (pending[i].time <= now) *pending[i].word = pending[i].value;
        else pending[kept++] = pending[i];
    count = kept;
}

void markers_catch_up(void) {
    pthread_mutex_lock(&lock);
    write_due();
    pthread_mutex_unlock(&lock);
}

// It ends when nothing is pending, so that an idle program has only its own threads.
static void *gpu(void *unused) {
    pthread_setname_np(pthread_self(), "fake-gpu");
    for (bool goes_on = true; goes_on;) {
        nanosleep(&(struct timespec){0, POLL_NS}, NULL);
        pthread_mutex_lock(&lock);
        write_due();
        goes_on = has_thread = count > 0;
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

__attribute__((unused)) static void start_thread(void) {
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    has_thread = pthread_create(&thread, NULL, gpu, NULL) == 0 && pthread_detach(thread) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

#if FAKE_CUDA_VERSION >= 11070
CUresult cuStreamWriteValue32_v2(CUstream handle, CUdeviceptr address, cuuint32_t value, unsigned flags) {
    ENTER(cuStreamWriteValue32_v2, handle, address, value, flags);
    CUstream stream = stream_resolve(handle, false);
    if (!stream) return LEAVE(CUDA_ERROR_INVALID_CONTEXT);
    if (stream->capture) fault("a stream write was captured into the program's graph");
    if (!is_shared_with(stream->context, (void *)(address & -getpagesize())))
        fault("a stream writes memory that its context cannot reach");
    if (knob("FAKE_CUDA_NO_STREAM_WRITES", 0)) return LEAVE(CUDA_ERROR_NOT_SUPPORTED);
    if (flags != CU_STREAM_WRITE_VALUE_DEFAULT) return LEAVE(CUDA_ERROR_INVALID_VALUE);
    written++;
    stream->marked_after = stream->submitted;
    if (stream->context->fault) return LEAVE(sticky_error(stream->context));
    int saved = errno;
    pthread_mutex_lock(&lock);
    while (count == MAX_PENDING) write_due();
    pending[count++] = (__typeof__(*pending)){(_Atomic uint32_t *)address, value, end_of_work(stream)};
    if (!has_thread) start_thread();
    pthread_mutex_unlock(&lock);
    errno = saved;
    return LEAVE(CUDA_SUCCESS);
}
#endif

CUresult cuStreamGetCtx(CUstream handle, CUcontext *context) {
    ENTER(cuStreamGetCtx, handle, context);
    CUstream stream = stream_resolve(handle, false);
    if (stream) *context = stream->context;
    return LEAVE(stream ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT);
}
