// Events and shared host memory. Both end with their context.
//
// Behind a gate, a pair of events reads 1,280 ns around nothing, and 2,300 ns more than the work between them. Around a
// kernel that follows a download, it reads another 4,000 ns more.
#include "driver.h"

#include <pthread.h>

enum { EVENT_NS = 1280, AFTER_WORK_NS = 1020, HANDOVER_NS = 4000, MAX_SHARED = 256 };

struct CUevent_st {
    CUcontext context;
    uint32_t context_id;
    CUstream stream;
    uint64_t time;
};

static struct {
    CUcontext context;
    void *address;
} shared[MAX_SHARED];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void check(CUevent event) {
    if (event->context->id != event->context_id) fault("an event was used after its context had ended");
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    ENTER(cuEventCreate, event, flags);
    if (!active_context) return LEAVE(CUDA_ERROR_INVALID_CONTEXT);
    *event = malloc(sizeof **event);
    **event = (struct CUevent_st){active_context, active_context->id, NULL, 0};
    return LEAVE(CUDA_SUCCESS);
}

CUresult cuEventDestroy_v2(CUevent event) {
    ENTER(cuEventDestroy_v2, event);
    check(event);
    free(event);
    return LEAVE(CUDA_SUCCESS);
}

CUresult cuEventRecord(CUevent event, CUstream handle) {
    static _Thread_local uint64_t submitted;
    ENTER(cuEventRecord, event, handle);
    check(event);
    CUstream stream = stream_resolve(handle, false);
    if (!stream || stream->context != event->context) return LEAVE(CUDA_ERROR_INVALID_HANDLE);
    if (stream->capture) fault("an event was captured into the program's graph");
    if (stream->submitted != submitted)
        occupy(stream, AFTER_WORK_NS + (stream->handed_over_at == stream->submitted ? HANDOVER_NS : 0));
    submitted = stream->submitted;
    event->stream = stream;
    event->time = occupy(stream, EVENT_NS);
    return LEAVE(CUDA_SUCCESS);
}

CUresult cuEventSynchronize(CUevent event) {
    ENTER(cuEventSynchronize, event);
    check(event);
    wait_until(event->time);
    return LEAVE(sticky_error(event->context));
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned flags) {
    ENTER(cuStreamWaitEvent, handle, event, flags);
    check(event);
    CUstream stream = stream_resolve(handle, false);
    if (!stream) return LEAVE(CUDA_ERROR_INVALID_CONTEXT);
    uint64_t start = occupy(stream, 0);
    if (event->time > start) occupy(stream, event->time - start);
    return LEAVE(CUDA_SUCCESS);
}

#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    ENTER(cuEventElapsedTime, milliseconds, start, end);
    check(start), check(end);
    forbid_during_capture();
    if (!start->stream || !end->stream) return LEAVE(CUDA_ERROR_INVALID_HANDLE);
    if (end->time > read_clock(CLOCK_MONOTONIC)) return LEAVE(CUDA_ERROR_NOT_READY);
    *milliseconds = (end->time - start->time) / 1e6;
    return LEAVE(CUDA_SUCCESS);
}

// Sets the context of the first entry that matches.
static bool replace(CUcontext context, void *address, CUcontext new_context, void *new_address) {
    pthread_mutex_lock(&lock);
    int at = 0;
    while (at < MAX_SHARED && (shared[at].context != context || (address && shared[at].address != address))) at++;
    if (at < MAX_SHARED) shared[at].context = new_context, shared[at].address = new_address;
    pthread_mutex_unlock(&lock);
    return at < MAX_SHARED;
}

bool is_shared_with(CUcontext context, void *address) { return replace(context, address, context, address); }

void forget_shared_memory_of(CUcontext context) {
    while (replace(context, NULL, NULL, NULL)) {}
}

CUresult cuMemHostRegister_v2(void *address, size_t bytes, unsigned flags) {
    ENTER(cuMemHostRegister_v2, address, bytes, flags);
    if (!active_context) return LEAVE(CUDA_ERROR_INVALID_CONTEXT);
    forbid_during_capture();
    if (is_shared_with(active_context, address)) return LEAVE(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    return LEAVE(replace(NULL, NULL, active_context, address) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY);
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *pointer, void *address, unsigned flags) {
    ENTER(cuMemHostGetDevicePointer_v2, pointer, address, flags);
    *pointer = (CUdeviceptr)address;
    return LEAVE(is_shared_with(active_context, address) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE);
}
