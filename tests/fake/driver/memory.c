// Copies, memsets and pinned memory. No byte moves; each takes one nanosecond for each byte.
#include "driver.h"

enum { MAX_PINNED = 64, PAGE_BYTES = 4096 };

static struct {
    _Atomic uintptr_t start;
    size_t bytes;
} pinned[MAX_PINNED];
static atomic_uint pinned_count;

static bool is_pinned(uintptr_t address) {
    for (unsigned i = 0; i < pinned_count; i++)
        if (pinned[i].start && address - pinned[i].start < pinned[i].bytes) return true;
    return false;
}

CUresult cuMemHostAlloc(void **pointer, size_t bytes, unsigned flags) {
    ENTER(cuMemHostAlloc, pointer, bytes, flags);
    unsigned index = pinned_count++;
    if (index >= MAX_PINNED) abort();
    pinned[index].bytes = (bytes + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES;
    pinned[index].start = (uintptr_t)(*pointer = aligned_alloc(PAGE_BYTES, pinned[index].bytes));
    return LEAVE(CUDA_SUCCESS);
}

// The memory stays mapped, as if the system had given its address to a pageable allocation.
CUresult cuMemFreeHost(void *pointer) {
    ENTER(cuMemFreeHost, pointer);
    for (unsigned i = 0; i < pinned_count; i++)
        if (pinned[i].start == (uintptr_t)pointer) pinned[i].start = 0;
    return LEAVE(CUDA_SUCCESS);
}

// An address that the driver does not know is no error, and has the type zero.
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **data, CUdeviceptr address) {
    ENTER(cuPointerGetAttributes, count, attributes, data, address);
    int device = device_at(address);
    for (unsigned i = 0; i < count; i++) {
        unsigned type = device >= 0 ? CU_MEMORYTYPE_DEVICE : is_pinned(address) ? CU_MEMORYTYPE_HOST : 0;
        if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) *(unsigned *)data[i] = type;
        else if (attributes[i] == CU_POINTER_ATTRIBUTE_IS_MANAGED) *(unsigned *)data[i] = 0;
        else if (attributes[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) *(int *)data[i] = device;
        else return LEAVE(CUDA_ERROR_INVALID_VALUE);
    }
    return LEAVE(CUDA_SUCCESS);
}

static Work transfer(WorkKind kind, CUpti_ActivityMemcpyKind direction, size_t bytes) {
    return (Work){.kind = kind, .direction = direction, .bytes = bytes, .duration = bytes};
}

static Work host_copy(CUpti_ActivityMemcpyKind direction, uintptr_t host, size_t bytes) {
    Work work = transfer(WORK_COPY, direction, bytes);
    work.is_pinned = is_pinned(host);
    return work;
}

static Work copy_between(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
    if (device_at(from) < 0) return host_copy(CUPTI_ACTIVITY_MEMCPY_KIND_HTOD, from, bytes);
    if (device_at(to) < 0) return host_copy(CUPTI_ACTIVITY_MEMCPY_KIND_DTOH, to, bytes);
    return transfer(WORK_COPY, CUPTI_ACTIVITY_MEMCPY_KIND_DTOD, bytes);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    ENTER(cuMemcpyAsync, to, from, bytes, stream);
    return LEAVE(bytes ? submit(stream, false, copy_between(to, from, bytes)) : CUDA_SUCCESS);
}

CUresult cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D *copy, CUstream stream) {
    ENTER(cuMemcpy2DAsync_v2, copy, stream);
    if (!copy) return LEAVE(CUDA_ERROR_INVALID_VALUE);
    CUdeviceptr to = copy->dstMemoryType == CU_MEMORYTYPE_HOST ? (CUdeviceptr)copy->dstHost : copy->dstDevice;
    CUdeviceptr from = copy->srcMemoryType == CU_MEMORYTYPE_HOST ? (CUdeviceptr)copy->srcHost : copy->srcDevice;
    return LEAVE(submit(stream, false, copy_between(to, from, copy->WidthInBytes * copy->Height)));
}

#if FAKE_CUDA_VERSION >= 13000
CUresult cuMemcpyBatchAsync_v2(CUdeviceptr *to, CUdeviceptr *from, size_t *sizes, size_t count,
                               CUmemcpyAttributes *attributes, size_t *indices, size_t attribute_count, CUstream stream) {
    ENTER(cuMemcpyBatchAsync_v2, to, from, sizes, count, attributes, indices, attribute_count, stream);
    CUresult result = stream ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    for (size_t i = 0; i < count && !result; i++) result = submit(stream, false, copy_between(to[i], from[i], sizes[i]));
    return LEAVE(result);
}
#endif

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t bytes) {
    ENTER(cuMemcpyDtoH_v2, to, from, bytes);
    CUresult result = submit(NULL, false, host_copy(CUPTI_ACTIVITY_MEMCPY_KIND_DTOH, (uintptr_t)to, bytes));
    if (!result) wait_for_stream(active_context->default_stream);
    return LEAVE(result);
}

CUresult cuMemsetD2D32Async(CUdeviceptr to, size_t pitch, unsigned value, size_t width, size_t height, CUstream stream) {
    ENTER(cuMemsetD2D32Async, to, pitch, value, width, height, stream);
    return LEAVE(submit(stream, false, transfer(WORK_MEMSET, CUPTI_ACTIVITY_MEMCPY_KIND_UNKNOWN, 4 * width * height)));
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    ENTER(cuMemcpyHtoDAsync_v2, to, from, bytes, stream);
    return LEAVE(submit(stream, false, host_copy(CUPTI_ACTIVITY_MEMCPY_KIND_HTOD, (uintptr_t)from, bytes)));
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    ENTER(cuMemcpyDtoHAsync_v2, to, from, bytes, stream);
    CUresult result = submit(stream, false, host_copy(CUPTI_ACTIVITY_MEMCPY_KIND_DTOH, (uintptr_t)to, bytes));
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
