// The activity API's entry points.
#include "counters.h"

#include <sys/syscall.h>
#include <unistd.h>

static atomic_bool enabled[CUPTI_ACTIVITY_KIND_COUNT];
static atomic_size_t dropped;
static long drop_every;

static void on_work(const Work *work) {
    static atomic_long seen;
    if (work->kind == WORK_KERNEL) {
        pm_sampling_saw(work);
        if (pc_sampling_takes(work) || range_profiler_takes(work)) return;
    }
    if (!enabled[record_kind(work)] || !buffers_started()) return;
    if (drop_every && ++seen % drop_every == 0)
        dropped++;
    else
        buffers_append(work);
}

static CUptiResult set_enabled(CUpti_ActivityKind kind, bool enable) {
    if (kind == CUPTI_ACTIVITY_KIND_INVALID || kind >= CUPTI_ACTIVITY_KIND_COUNT) return CUPTI_ERROR_INVALID_KIND;
    if (kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE && FAKE_CUPTI_VERSION < 17) return CUPTI_ERROR_INVALID_KIND;
    enabled[kind] = enable;
    driver()->whole_graphs = enabled[CUPTI_ACTIVITY_KIND_GRAPH_TRACE];
    driver()->traces_kernels = enabled[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL];
    driver()->on_work = on_work;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
    ADMIT();
    // FAKE_CUPTI_FATAL: as the real one does without privileges, it tells only the subscriber, and then does nothing.
    CUpti_StateData state = {.notification.result = knob("FAKE_CUPTI_FATAL", CUPTI_SUCCESS)};
    if (state.notification.result == CUPTI_SUCCESS) return set_enabled(kind, true);
    if (driver()->enabled[CUPTI_CB_DOMAIN_STATE][CUPTI_CBID_STATE_FATAL_ERROR])
        driver()->subscriber(driver()->userdata, CUPTI_CB_DOMAIN_STATE, CUPTI_CBID_STATE_FATAL_ERROR, &state);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
    ADMIT();
    return set_enabled(kind, false);
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
    ADMIT();
    if (!request || !complete) return CUPTI_ERROR_INVALID_PARAMETER;
    drop_every = knob("FAKE_CUPTI_DROP_EVERY", 0);
    buffers_start(request, complete);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flags) {
    ADMIT();
    if (!buffers_started()) return CUPTI_ERROR_INVALID_OPERATION;
    buffers_flush(flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    return CUPTI_SUCCESS;
}

static _Atomic pid_t finalizing_thread;

static CUptiResult finalize(void) {
    if (!driver()->in_exit_callback()) fault("cuptiFinalize was called outside an exit callback");
    if (driver()->finalizing_kills) fault("a graph was replayed between disabling and finalizing");
    if (driver()->replayed_by_another_thread()) fault("cuptiFinalize was called while another thread replays graphs");
    // The release notes list both as mended, in CUDA 11.0 and 12.4 Update 1.
    if (claimed_version() < 13 || (claimed_version() <= 22 && driver()->has_graphs)) fault("cuptiFinalize crashed");
    driver()->finalized++;
    driver()->on_work = NULL;
    driver()->whole_graphs = driver()->traces_kernels = false;
    for (int kind = 0; kind < CUPTI_ACTIVITY_KIND_COUNT; kind++) enabled[kind] = false;
    if (buffers_started()) buffers_flush(true);
    // What other threads launch after the last buffer. Only reading the count is documented to reset it.
    dropped += knob("FAKE_CUPTI_DROPS_AT_END", 0);
    drop_subscriber();
    return CUPTI_SUCCESS;
}

CUptiResult cuptiFinalize(void) {
    ADMIT();
    finalizing_thread = syscall(SYS_gettid);
    usleep(knob("FAKE_CUPTI_FINALIZE_MS", 0) * 1000);
    CUptiResult result = finalize();
    finalizing_thread = 0;
    return result;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t used, CUpti_Activity **record) {
    ADMIT();
    // For an incomplete record, the real function writes to the thread's state, which cuptiFinalize frees.
    pid_t finalizing = finalizing_thread;
    if (finalizing && finalizing != syscall(SYS_gettid) && buffers_was_forced_out(buffer)) {
        fault("a buffer of a forced flush was read while another thread was in cuptiFinalize");
    }
    if (!buffer || !record) return CUPTI_ERROR_INVALID_PARAMETER;
    uint8_t *next = *record ? (uint8_t *)*record + record_size((*record)->kind) : buffer;
    if (next >= buffer + used) return CUPTI_ERROR_MAX_LIMIT_REACHED;
    *record = (CUpti_Activity *)next;
    return CUPTI_SUCCESS;
}

// Reading the count resets it.
CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *count) {
    ADMIT();
    *count = context || stream ? 0 : atomic_exchange(&dropped, 0);
    return CUPTI_SUCCESS;
}

#if FAKE_CUPTI_VERSION >= 13
CUptiResult cuptiGetGraphNodeId(CUgraphNode node, uint64_t *id) {
    ADMIT();
    if (!node || !id) return CUPTI_ERROR_INVALID_PARAMETER;
    *id = node->work.graph_node;
    return CUPTI_SUCCESS;
}
#endif
