// Runtime calls: RUNTIME_API callbacks around the driver calls that do the work.
// The two APIs give the same numbers to the errors that can occur here.
#include "runtime.h"

#define ENTER_CALL(name, version, params_, symbol_)                                                \
    cudaError_t status = runtime_prepare();                                                        \
    if (status != cudaSuccess) return status;                                                      \
    Call call = {CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_##name##_##version,         \
                 #name, params_, symbol_, 0};                                                      \
    driver.tools->enter(&call)
#define ENTER(name, version, ...)                                                                  \
    name##_##version##_params params = {__VA_ARGS__};                                              \
    ENTER_CALL(name, version, &params, NULL)
#define LEAVE(result) (cudaError_t) driver.tools->leave(&call, result)

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **args, size_t shared,
                             cudaStream_t stream) {
    cudaLaunchKernel_v7000_params params = {kernel, grid, block, args, shared, stream};
    ENTER_CALL(cudaLaunchKernel, v7000, &params, registered_name(kernel));
    CUfunction function;
    CUresult result = registered_function(kernel, &function);
    if (result != CUDA_SUCCESS) return LEAVE(result);
    return LEAVE(driver.cuLaunchKernel(function, grid.x, grid.y, grid.z, block.x, block.y, block.z,
                                       shared, stream, args, NULL));
}

cudaError_t cudaGetDevice(int *device) {
    ENTER(cudaGetDevice, v3020, device);
    return LEAVE(driver.cuCtxGetDevice(device));
}

cudaError_t cudaSetDevice(int device) {
    ENTER(cudaSetDevice, v3020, device);
    return LEAVE(runtime_use_device(device));
}

cudaError_t cudaDeviceSynchronize(void) {
    ENTER_CALL(cudaDeviceSynchronize, v3020, NULL, NULL);
    // From CUDA 13, the lookup gives the version that takes a context. The earlier one ignores the argument.
    return LEAVE(((CUresult(*)(CUcontext))(void *)driver.cuCtxSynchronize)(NULL));
}

cudaError_t cudaMalloc(void **pointer, size_t bytes) {
    ENTER(cudaMalloc, v3020, pointer, bytes);
    return LEAVE(driver.cuMemAlloc((CUdeviceptr *)pointer, bytes));
}

cudaError_t cudaFree(void *pointer) {
    ENTER(cudaFree, v3020, pointer);
    return LEAVE(driver.cuMemFree((CUdeviceptr)pointer));
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    ENTER(cudaMemcpyAsync, v3020, to, from, bytes, kind, stream);
    switch (kind) {
    case cudaMemcpyHostToDevice: return LEAVE(driver.cuMemcpyHtoDAsync((CUdeviceptr)to, from, bytes, stream));
    case cudaMemcpyDeviceToHost: return LEAVE(driver.cuMemcpyDtoHAsync(to, (CUdeviceptr)from, bytes, stream));
    case cudaMemcpyDeviceToDevice:
        return LEAVE(driver.cuMemcpyDtoDAsync((CUdeviceptr)to, (CUdeviceptr)from, bytes, stream));
    default: return LEAVE(cudaErrorInvalidMemcpyDirection);
    }
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t stream) {
    ENTER(cudaMemsetAsync, v3020, to, value, bytes, stream);
    return LEAVE(driver.cuMemsetD8Async((CUdeviceptr)to, value, bytes, stream));
}

cudaError_t cudaStreamCreate(cudaStream_t *stream) {
    ENTER(cudaStreamCreate, v3020, stream);
    return LEAVE(driver.cuStreamCreate(stream, 0));
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    ENTER(cudaStreamSynchronize, v3020, stream);
    return LEAVE(driver.cuStreamSynchronize(stream));
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    ENTER(cudaStreamBeginCapture, v10000, stream, mode);
    return LEAVE(driver.cuStreamBeginCapture(stream, (CUstreamCaptureMode)mode));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    ENTER(cudaStreamEndCapture, v10000, stream, graph);
    return LEAVE(driver.cuStreamEndCapture(stream, graph));
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph,
                                          unsigned long long flags) {
    ENTER(cudaGraphInstantiateWithFlags, v11040, executable, graph, flags);
    return LEAVE(driver.cuGraphInstantiateWithFlags(executable, graph, flags));
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
    ENTER(cudaGraphLaunch, v10000, graph, stream);
    return LEAVE(driver.cuGraphLaunch(graph, stream));
}

cudaError_t cudaProfilerStart(void) {
    ENTER_CALL(cudaProfilerStart, v4000, NULL, NULL);
    return LEAVE(driver.cuProfilerStart());
}

cudaError_t cudaProfilerStop(void) {
    ENTER_CALL(cudaProfilerStop, v4000, NULL, NULL);
    return LEAVE(driver.cuProfilerStop());
}
