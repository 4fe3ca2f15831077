// What the files of the fake libcuda share. FAKE_CUDA_VERSION is the release being imitated.
#pragma once

#include "../tools.h"

enum { MAX_DEVICES = 8, QUEUE_DEPTH = 1024 };

struct CUctx_st {
    uint32_t id;
    CUdevice device;
    int references;
    CUstream default_stream;
    _Atomic CUresult fault; // Calls return this from `fault_time` on. Nothing that is submitted after its kernel runs.
    _Atomic uint64_t fault_time;
};

struct CUstream_st {
    uint32_t id;
    CUcontext context;
    CUgraph capture;
    _Atomic uint64_t submitted;
    _Atomic uint64_t marked_after; // What `submitted` was at the last stream write.
    uint64_t downloaded_at, handed_over_at; // The same at the last download, and at the last kernel that followed one.
    const _Atomic uint32_t *gate; // The stream is held while this is below `gate_value`.
    uint32_t gate_value;
    uint64_t ends[QUEUE_DEPTH]; // When the most recent work finishes, as a ring.
};

// init.c
CUresult driver_status(void);

// allocation.c
size_t memory_bytes(void);
int device_at(CUdeviceptr address); // -1 unless it is in an allocation.

// calls.c
void call_enter(Call *call);
int call_leave(Call *call, int result);
uint32_t call_correlation(void);
void announce(CUpti_CallbackIdResource id, CUcontext context, void *descriptor);
extern Tools tools;

// context.c
extern _Thread_local CUcontext active_context;
int device_count(void);

// module.c
const char *kernel_name(CUfunction function); // NULL unless the handle is live.
bool is_first_launch(CUfunction function);
void unload_modules_of(CUcontext context);

// stream.c
CUstream stream_new(CUcontext context);
CUstream stream_resolve(CUstream handle, bool per_thread); // NULL for a default one without a context.
CUresult submit(CUstream handle, bool per_thread, Work work);
uint64_t occupy(CUstream stream, uint64_t duration); // Returns when that much work would start.
uint64_t end_of_work(CUstream stream);
CUresult sticky_error(CUcontext context);
void markers_catch_up(void); // Makes the stream writes that are due, in case their thread is late.
void wait_until(uint64_t time);
void wait_at_gate(CUstream stream);
void wait_for_stream(CUstream stream);
void wait_for_context(CUcontext context);

// event.c
bool is_shared_with(CUcontext context, void *address);
void forget_shared_memory_of(CUcontext context);

// graph.c
CUresult graph_add(CUgraph graph, Work work);
bool replayed_by_another_thread(void);
void forbid_during_capture(void);
CUresult graph_replay(CUgraphExec graph, CUstream stream, bool per_thread);

// timestamp.c
void download_variable(void *to, CUdeviceptr from, size_t bytes, CUstream stream);

// launch.c
void *launch_entry_point(const char *symbol, int version, bool per_thread);

bool process_is_inherited(void);

// Opens a driver call: fails if CUDA is unusable, else fires the entry callback. Close it with LEAVE.
#define ENTER_CALL(id_, function_, params_, symbol_)                                               \
    CUresult status = driver_status();                                                             \
    if (status != CUDA_SUCCESS) return status;                                                     \
    Call call = {CUPTI_CB_DOMAIN_DRIVER_API, id_, function_, params_, symbol_, 0};                 \
    call_enter(&call)
#define ENTER(name, ...)                                                                           \
    name##_params params = {__VA_ARGS__};                                                          \
    ENTER_CALL(CUPTI_DRIVER_TRACE_CBID_##name, #name, &params, NULL)
#define ENTER_WITHOUT_PARAMS(name) ENTER_CALL(CUPTI_DRIVER_TRACE_CBID_##name, #name, NULL, NULL)
#define LEAVE(result) (CUresult) call_leave(&call, result)

// cuda.h renames these to their newest versions, and the driver exports every version.
#undef cuGetProcAddress
#undef cuCtxDestroy
#undef cuDeviceGetUuid
#undef cuDevicePrimaryCtxRelease
#undef cuDevicePrimaryCtxReset
CUresult cuGetProcAddress(const char *symbol, void **function, int version, cuuint64_t flags);
CUresult cuCtxDestroy(CUcontext context);
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device);
CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device);
CUresult cuDevicePrimaryCtxRelease(CUdevice device);
CUresult cuDevicePrimaryCtxReset(CUdevice device);
CUresult cuStreamIsCapturing_ptsz(CUstream stream, CUstreamCaptureStatus *capturing);
CUresult cuProfilerStart(void);
CUresult cuProfilerStop(void);
