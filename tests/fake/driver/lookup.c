// cuGetProcAddress, which works before cuInit and can be asked for itself.
#include "driver.h"

#include <string.h>

#if FAKE_CUDA_VERSION >= 11030

#define ONLY(name) {#name, 0, name}
#define V2(name, since) {#name, since, name##_v2}

// A symbol's newer versions come first.
static const struct {
    const char *symbol;
    int since;
    void *function;
} table[] = {
#if FAKE_CUDA_VERSION >= 12030
    ONLY(cuFuncGetName),
    ONLY(cuKernelGetName),
#endif
#if FAKE_CUDA_VERSION >= 12000
    V2(cuGetProcAddress, 12000),
    ONLY(cuKernelGetFunction),
    ONLY(cuLibraryGetKernel),
    ONLY(cuLibraryLoadData),
    ONLY(cuLibraryUnload),
#endif
#if FAKE_CUDA_VERSION >= 13000
    V2(cuCtxSynchronize, 13000),
    V2(cuMemcpyBatchAsync, 13000),
#endif
    V2(cuCtxCreate, 3020),
    V2(cuCtxDestroy, 4000),
    V2(cuDevicePrimaryCtxRelease, 11000),
    V2(cuDevicePrimaryCtxReset, 11000),
    V2(cuDeviceTotalMem, 3020),
    V2(cuMemAlloc, 3020),
    V2(cuMemAllocPitch, 3020),
    V2(cuMemFree, 3020),
    V2(cuMemcpy2DAsync, 3020),
    V2(cuMemcpyDtoDAsync, 3020),
    V2(cuMemcpyDtoHAsync, 3020),
    V2(cuMemcpyHtoDAsync, 3020),
    V2(cuStreamBeginCapture, 10010),
    ONLY(cuCtxDestroy),
    ONLY(cuCtxGetCurrent),
    ONLY(cuCtxGetDevice),
    ONLY(cuCtxSetCurrent),
    ONLY(cuCtxSynchronize),
    ONLY(cuDeviceGet),
    ONLY(cuDeviceGetAttribute),
    ONLY(cuDeviceGetCount),
    ONLY(cuDeviceGetName),
    ONLY(cuDevicePrimaryCtxRelease),
    ONLY(cuDevicePrimaryCtxReset),
    ONLY(cuDevicePrimaryCtxRetain),
    ONLY(cuDriverGetVersion),
    ONLY(cuGetProcAddress),
    ONLY(cuGraphInstantiateWithFlags),
    ONLY(cuInit),
    ONLY(cuMemAllocAsync),
    ONLY(cuMemAllocManaged),
    ONLY(cuMemCreate),
    ONLY(cuMemFreeAsync),
    ONLY(cuMemMap),
    ONLY(cuMemRelease),
    ONLY(cuMemRetainAllocationHandle),
    ONLY(cuMemUnmap),
    ONLY(cuMemcpyPeerAsync),
    ONLY(cuMemsetD8Async),
    ONLY(cuModuleGetFunction),
    ONLY(cuModuleLoadData),
    ONLY(cuModuleUnload),
    ONLY(cuProfilerStart),
    ONLY(cuProfilerStop),
    ONLY(cuStreamCreate),
    ONLY(cuStreamEndCapture),
    ONLY(cuStreamIsCapturing),
    ONLY(cuStreamSynchronize),
};

static void *find(const char *symbol, int version, cuuint64_t flags) {
    bool per_thread = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    if (per_thread && strcmp(symbol, "cuStreamIsCapturing") == 0) return cuStreamIsCapturing_ptsz;
    for (size_t i = 0; i < sizeof table / sizeof *table; i++)
        if (version >= table[i].since && strcmp(symbol, table[i].symbol) == 0) return table[i].function;
    return launch_entry_point(symbol, version, per_thread);
}

CUresult cuGetProcAddress(const char *symbol, void **function, int version, cuuint64_t flags) {
    if (!symbol || !function) return CUDA_ERROR_INVALID_VALUE;
    *function = find(symbol, version, flags);
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

#if FAKE_CUDA_VERSION >= 12000
// Unlike the first version, this one succeeds for an unknown symbol and gives NULL.
CUresult cuGetProcAddress_v2(const char *symbol, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *found) {
    if (!symbol || !function) return CUDA_ERROR_INVALID_VALUE;
    *function = find(symbol, version, flags);
    if (found) *found = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}
#endif

#endif
