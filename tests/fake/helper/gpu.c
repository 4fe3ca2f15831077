#include "gpu.h"

#include "../runtime/registry.h"

#include <cuda_runtime_api.h>
#include <nvtx3/nvToolsExt.h>

cudaError_t cudaProfilerStart(void);
cudaError_t cudaProfilerStop(void);

enum { MAX_STREAMS = 256 };

static cudaStream_t stream_of(int number) {
    static cudaStream_t streams[MAX_STREAMS];
    if (number != 0 && !streams[number]) cudaStreamCreate(&streams[number]);
    return streams[number];
}

int gpu_init(void) {
    int device;
    return cudaGetDevice(&device);
}

int gpu_set_device(int device) { return cudaSetDevice(device); }

int gpu_load_cubin(const void *image) { return fakeLoadImage(image); }

int gpu_launch(const char *name, uint64_t ns, uint64_t count, int stream) {
    const void *kernel = fakeRegisterKernel(name);
    void *args[] = {&ns};
    cudaError_t result = cudaSuccess;
    for (uint64_t i = 0; i < count && result == cudaSuccess; i++)
        result = cudaLaunchKernel(kernel, (dim3){4, 2, 1}, (dim3){128, 1, 1}, args, 0, stream_of(stream));
    return result;
}

int gpu_launch_blocks(const char *name, uint64_t ns, unsigned blocks) {
    void *args[] = {&ns};
    return cudaLaunchKernel(fakeRegisterKernel(name), (dim3){blocks, 1, 1}, (dim3){128, 1, 1}, args, 0, stream_of(0));
}

int gpu_copy(int direction, uint64_t bytes, int stream) {
    return cudaMemcpyAsync(NULL, NULL, bytes, direction, stream_of(stream));
}

int gpu_memset(uint64_t bytes, int stream) { return cudaMemsetAsync(NULL, 0, bytes, stream_of(stream)); }

int gpu_malloc(void **pointer, uint64_t bytes) { return cudaMalloc(pointer, bytes); }

int gpu_free(void *pointer) { return cudaFree(pointer); }

int gpu_malloc_and_free(uint64_t bytes) {
    void *pointer;
    cudaError_t result = cudaMalloc(&pointer, bytes);
    return result ? result : cudaFree(pointer);
}

int gpu_sync(void) { return cudaDeviceSynchronize(); }

int gpu_sync_stream(int stream) { return cudaStreamSynchronize(stream_of(stream)); }

int gpu_capture_begin(int stream) {
    return cudaStreamBeginCapture(stream_of(stream), cudaStreamCaptureModeGlobal);
}

int gpu_capture_end(int stream, void **executable) {
    cudaGraph_t graph;
    cudaError_t result = cudaStreamEndCapture(stream_of(stream), &graph);
    return result ? result : cudaGraphInstantiateWithFlags((cudaGraphExec_t *)executable, graph, 0);
}

int gpu_replay(void *graph, int stream) { return cudaGraphLaunch(graph, stream_of(stream)); }

int gpu_profiler_start(void) { return cudaProfilerStart(); }

int gpu_profiler_stop(void) { return cudaProfilerStop(); }

int gpu_range_push(const char *text) {
    nvtxRangePushA(text);
    return 0;
}

int gpu_range_pop(void) {
    nvtxRangePop();
    return 0;
}

int gpu_mark(const char *text) {
    nvtxMarkA(text);
    return 0;
}
