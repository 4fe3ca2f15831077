// The launch entry points. A kernel's one parameter is a uint64_t: its duration in nanoseconds.
//
// Each entry point exists six times: exported, and as cuGetProcAddress gives it to callers older
// and newer than CUDA 12, each with and without the per-thread default stream. fakeLastEntryPoint
// says which of them ran.
#include "driver.h"

#include <string.h>

enum { MAX_BLOCK_THREADS = 1024 };

static _Thread_local const char *last_entry_point;

static bool blocking, always_waits;

__attribute__((constructor)) static void read_knobs(void) {
    blocking = knob("CUDA_LAUNCH_BLOCKING", 0);
    always_waits = knob("FAKE_CUDA_LAUNCHES_WAIT", 0);
}

const char *fakeLastEntryPoint(void) { return last_entry_point; }

// How many programmatic launches had a stream write between them and the kernel before.
static _Atomic unsigned broken_overlaps;
unsigned fakeBrokenOverlaps(void) { return broken_overlaps; }

static bool is_programmatic(const CUlaunchConfig *config) {
    return config->numAttrs > 0 && config->attrs[0].id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
}

static CUresult launch(CUfunction function, const CUlaunchConfig *shape, void **args, bool per_thread) {
    Work work = {
        .kind = WORK_KERNEL,
        .function = function,
        .name = kernel_name(function),
        .duration = args ? *(uint64_t *)args[0] : 1000,
        .grid = {shape->gridDimX, shape->gridDimY, shape->gridDimZ},
        .block = {shape->blockDimX, shape->blockDimY, shape->blockDimZ},
        .shared_bytes = shape->sharedMemBytes,
    };
    if (!work.name) return CUDA_ERROR_INVALID_HANDLE;
    if (work.block[0] * work.block[1] * work.block[2] > MAX_BLOCK_THREADS) return CUDA_ERROR_INVALID_VALUE;
    // Loading a kernel's code waits for what is queued before it, so a closed gate there is a deadlock.
    CUstream stream = stream_resolve(shape->hStream, per_thread);
    if (stream && !stream->capture && (is_first_launch(function) || always_waits)) wait_at_gate(stream);
    if (stream && is_programmatic(shape) && stream->submitted && stream->marked_after == stream->submitted)
        broken_overlaps++;
    CUresult result = submit(shape->hStream, per_thread, work);
    if (!stream || stream->capture || !blocking) return result;
    wait_for_stream(stream);
    return result ? result : sticky_error(stream->context);
}

#define ENTER_LAUNCH(label, name, symbol, ...)                                                     \
    last_entry_point = label;                                                                      \
    name##_params params = {__VA_ARGS__};                                                          \
    ENTER_CALL(CUPTI_DRIVER_TRACE_CBID_##name, #name, &params, symbol)

#define SHAPE_PARAMETERS                                                                           \
    unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned shared, \
        CUstream stream
#define SHAPE gx, gy, gz, bx, by, bz, shared, stream

#define PLAIN(entry, name, per_thread)                                                             \
    CUresult entry(CUfunction f, SHAPE_PARAMETERS, void **args, void **extra) {                    \
        ENTER_LAUNCH(#entry, name, kernel_name(f), f, SHAPE, args, extra);                         \
        return LEAVE(launch(f, &(CUlaunchConfig){SHAPE, NULL, 0}, args, per_thread));              \
    }

#define COOPERATIVE(entry, name, per_thread)                                                       \
    CUresult entry(CUfunction f, SHAPE_PARAMETERS, void **args) {                                  \
        ENTER_LAUNCH(#entry, name, kernel_name(f), f, SHAPE, args);                                \
        return LEAVE(launch(f, &(CUlaunchConfig){SHAPE, NULL, 0}, args, per_thread));              \
    }

#define EXTENDED(entry, name, per_thread)                                                          \
    CUresult entry(const CUlaunchConfig *config, CUfunction f, void **args, void **extra) {        \
        ENTER_LAUNCH(#entry, name, kernel_name(f), config, f, args, extra);                        \
        return LEAVE(config ? launch(f, config, args, per_thread) : CUDA_ERROR_INVALID_VALUE);     \
    }

#define GRAPH(entry, name, per_thread)                                                             \
    CUresult entry(CUgraphExec graph, CUstream stream) {                                           \
        ENTER_LAUNCH(#entry, name, NULL, graph, stream);                                           \
        return LEAVE(graph_replay(graph, stream, per_thread));                                     \
    }

#define DEFINE_ALL(DEFINE, name)                                                                   \
    DEFINE(name, name, false)                                                                      \
    DEFINE(name##_ptsz, name##_ptsz, true)                                                         \
    static DEFINE(old_##name, name, false)                                                         \
    static DEFINE(old_##name##_ptsz, name##_ptsz, true)                                            \
    static DEFINE(new_##name, name, false)                                                         \
    static DEFINE(new_##name##_ptsz, name##_ptsz, true)

DEFINE_ALL(PLAIN, cuLaunchKernel)
DEFINE_ALL(COOPERATIVE, cuLaunchCooperativeKernel)
DEFINE_ALL(GRAPH, cuGraphLaunch)
#if FAKE_CUDA_VERSION >= 11080
DEFINE_ALL(EXTENDED, cuLaunchKernelEx)
#endif

#define VARIANTS(name) {#name, {{old_##name, old_##name##_ptsz}, {new_##name, new_##name##_ptsz}}}

void *launch_entry_point(const char *symbol, int version, bool per_thread) {
    static const struct {
        const char *symbol;
        void *variants[2][2];
    } table[] = {
        VARIANTS(cuLaunchKernel),
        VARIANTS(cuLaunchCooperativeKernel),
        VARIANTS(cuGraphLaunch),
#if FAKE_CUDA_VERSION >= 11080
        VARIANTS(cuLaunchKernelEx),
#endif
    };
    for (size_t i = 0; i < sizeof table / sizeof *table; i++)
        if (strcmp(symbol, table[i].symbol) == 0) return table[i].variants[version >= 12000][per_thread];
    return NULL;
}
