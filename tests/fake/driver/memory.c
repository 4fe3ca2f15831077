// Copies and memsets. No byte moves; each takes one nanosecond for each byte.
#include "driver.h"

static Work transfer(WorkKind kind, CUpti_ActivityMemcpyKind direction, size_t bytes) {
    return (Work){.kind = kind, .direction = direction, .bytes = bytes, .duration = bytes};
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    ENTER(cuMemcpyHtoDAsync_v2, to, from, bytes, stream);
    return LEAVE(submit(stream, false, transfer(WORK_COPY, CUPTI_ACTIVITY_MEMCPY_KIND_HTOD, bytes)));
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    ENTER(cuMemcpyDtoHAsync_v2, to, from, bytes, stream);
    CUresult result = submit(stream, false, transfer(WORK_COPY, CUPTI_ACTIVITY_MEMCPY_KIND_DTOH, bytes));
    if (result == CUDA_SUCCESS) download_variable(to, from, bytes, stream_resolve(stream, false));
    return LEAVE(result);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    ENTER(cuMemcpyDtoDAsync_v2, to, from, bytes, stream);
    return LEAVE(submit(stream, false, transfer(WORK_COPY, CUPTI_ACTIVITY_MEMCPY_KIND_DTOD, bytes)));
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                           CUcontext from_context, size_t bytes, CUstream stream) {
    ENTER(cuMemcpyPeerAsync, to, to_context, from, from_context, bytes, stream);
    Work work = transfer(WORK_PEER_COPY, CUPTI_ACTIVITY_MEMCPY_KIND_PTOP, bytes);
    work.peer_device = to_context->device;
    return LEAVE(submit(stream, false, work));
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
    ENTER(cuMemsetD8Async, to, value, bytes, stream);
    return LEAVE(submit(stream, false, transfer(WORK_MEMSET, CUPTI_ACTIVITY_MEMCPY_KIND_UNKNOWN, bytes)));
}
