// Streams and their simulated timelines. Work starts when its stream is free, lasts exactly as
// long as it was told to, and is finished once the clock has passed its end.
//
// A kernel whose name holds "illegal_address" or "device_assert" faults when it ends. It and all
// that is submitted to its context after it have no times.
#include "driver.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>

enum {
    MAX_STREAMS = 1024,
    FIRST_STREAM_ID = 7, // The id that CUPTI gives the first context's default stream.
    LAUNCH_LATENCY_NS = 5000,
    FAULTING_NS = 700700, // A launch of any kernel that lasts this long uses an illegal address.
};

static struct CUstream_st streams[MAX_STREAMS];
static atomic_uint stream_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void wait_until(uint64_t time) {
    int saved = errno;
    struct timespec deadline = {time / 1000000000, time % 1000000000};
    while (read_clock(CLOCK_MONOTONIC) < time)
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &deadline, NULL);
    errno = saved;
}

static uint64_t last_end(CUstream stream) { return stream->ends[(stream->submitted - 1) % QUEUE_DEPTH]; }

static bool is_held(CUstream stream) { return stream->gate && (int32_t)(*stream->gate - stream->gate_value) < 0; }

void wait_at_gate(CUstream stream) {
    for (bool held = true; held;) {
        pthread_mutex_lock(&lock);
        held = is_held(stream);
        pthread_mutex_unlock(&lock);
        if (held) wait_until(read_clock(CLOCK_MONOTONIC) + 100000);
    }
}

// Behind a closed gate, work queues up and then runs back to back. Call with the lock.
static uint64_t next_start(CUstream stream, uint64_t now) {
    uint64_t earliest = now + LAUNCH_LATENCY_NS;
    return is_held(stream) || last_end(stream) > earliest ? last_end(stream) : earliest;
}

uint64_t occupy(CUstream stream, uint64_t duration) {
    pthread_mutex_lock(&lock);
    uint64_t start = next_start(stream, read_clock(CLOCK_MONOTONIC));
    stream->ends[(stream->submitted - 1) % QUEUE_DEPTH] = start + duration;
    pthread_mutex_unlock(&lock);
    return start;
}

uint64_t end_of_work(CUstream stream) {
    pthread_mutex_lock(&lock);
    uint64_t end = last_end(stream);
    pthread_mutex_unlock(&lock);
    return end;
}

CUresult sticky_error(CUcontext context) {
    if (!context->fault || read_clock(CLOCK_MONOTONIC) < context->fault_time) return CUDA_SUCCESS;
    // A stream runs in order, so the writes before the faulting kernel have been made.
    markers_catch_up();
    return context->fault;
}

static CUresult fault_of(const Work *work) {
    if (!work->name) return CUDA_SUCCESS;
    if (strstr(work->name, "illegal_address") || work->duration == FAULTING_NS) return CUDA_ERROR_ILLEGAL_ADDRESS;
    return strstr(work->name, "device_assert") ? CUDA_ERROR_ASSERT : CUDA_SUCCESS;
}

void wait_for_stream(CUstream stream) {
    wait_at_gate(stream);
    wait_until(end_of_work(stream));
}

void wait_for_context(CUcontext context) {
    for (unsigned i = 0; i < stream_count; i++)
        if (streams[i].context == context) wait_for_stream(&streams[i]);
}

CUstream stream_new(CUcontext context) {
    unsigned index = stream_count++;
    if (index >= MAX_STREAMS) abort();
    streams[index].id = FIRST_STREAM_ID + index;
    streams[index].context = context;
    return &streams[index];
}

CUstream stream_resolve(CUstream handle, bool per_thread) {
    static _Thread_local CUstream own;
    if (handle && handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD) return handle;
    if (!active_context) return NULL;
    if (handle == CU_STREAM_PER_THREAD || (!handle && per_thread)) {
        if (!own || own->context != active_context) own = stream_new(active_context);
        return own;
    }
    return active_context->default_stream;
}

CUresult submit(CUstream handle, bool per_thread, Work work) {
    CUstream stream = stream_resolve(handle, per_thread);
    if (!stream) return CUDA_ERROR_INVALID_CONTEXT;
    if (stream->capture) return graph_add(stream->capture, work);

    CUcontext context = stream->context;
    if (sticky_error(context)) return context->fault;

    work.device = stream->context->device;
    work.context = stream->context->id;
    work.stream = stream->id;
    work.correlation = call_correlation();
    work.queued = read_clock(CLOCK_MONOTONIC);

    pthread_mutex_lock(&lock);
    work.start = next_start(stream, work.queued);
    work.end = work.start + work.duration;
    if (work.kind == WORK_KERNEL && stream->submitted && stream->downloaded_at == stream->submitted)
        stream->handed_over_at = stream->submitted + 1;
    uint64_t *slot = &stream->ends[stream->submitted++ % QUEUE_DEPTH];
    if (work.kind == WORK_COPY && work.direction == CUPTI_ACTIVITY_MEMCPY_KIND_DTOH) stream->downloaded_at = stream->submitted;
    uint64_t slot_free_at = *slot;
    *slot = work.end;
    if (!context->fault && fault_of(&work)) {
        context->fault_time = work.end;
        context->fault = fault_of(&work);
    }
    if (context->fault) work.start = work.end = 0;
    pthread_mutex_unlock(&lock);

    void (*on_work)(const Work *) = tools.on_work;
    if (on_work) on_work(&work);
    // A full queue blocks the caller, which bounds the number of unfinished records.
    if (slot_free_at > work.queued) wait_until(slot_free_at);
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    ENTER(cuStreamCreate, stream, flags);
    if (!active_context) return LEAVE(CUDA_ERROR_INVALID_CONTEXT);
    *stream = stream_new(active_context);
    return LEAVE(CUDA_SUCCESS);
}

CUresult cuStreamSynchronize(CUstream handle) {
    ENTER(cuStreamSynchronize, handle);
    CUstream stream = stream_resolve(handle, false);
    if (!stream) return LEAVE(CUDA_ERROR_INVALID_CONTEXT);
    if (stream->capture) return LEAVE(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    wait_for_stream(stream);
    return LEAVE(sticky_error(stream->context));
}

CUresult cuStreamQuery(CUstream handle) {
    ENTER(cuStreamQuery, handle);
    CUstream stream = stream_resolve(handle, false);
    if (!stream) return LEAVE(CUDA_ERROR_INVALID_CONTEXT);
    bool is_busy = end_of_work(stream) > read_clock(CLOCK_MONOTONIC);
    return LEAVE(is_busy ? CUDA_ERROR_NOT_READY : sticky_error(stream->context));
}

#if FAKE_CUDA_VERSION >= 12000
CUresult cuStreamGetId(CUstream handle, unsigned long long *id) {
    ENTER(cuStreamGetId, handle, id);
    CUstream stream = stream_resolve(handle, false);
    if (!stream) return LEAVE(CUDA_ERROR_INVALID_CONTEXT);
    *id = stream->id;
    return LEAVE(CUDA_SUCCESS);
}
#endif

#if FAKE_CUDA_VERSION >= 11070
CUresult cuStreamWaitValue32_v2(CUstream handle, CUdeviceptr address, cuuint32_t value, unsigned flags) {
    ENTER(cuStreamWaitValue32_v2, handle, address, value, flags);
    CUstream stream = stream_resolve(handle, false);
    if (!stream) return LEAVE(CUDA_ERROR_INVALID_CONTEXT);
    if (stream->capture) fault("a stream wait was captured into the program's graph");
    if (!is_shared_with(stream->context, (void *)address)) fault("a stream waits on memory that its context cannot read");
    occupy(stream, 0);
    pthread_mutex_lock(&lock);
    stream->gate = (const _Atomic uint32_t *)address;
    stream->gate_value = value;
    pthread_mutex_unlock(&lock);
    return LEAVE(CUDA_SUCCESS);
}
#endif
