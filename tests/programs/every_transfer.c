// Twenty steps with a copy or a memset of each kind, on two devices. With "streams": a kernel that waits for a copy on
// another stream. With "capture": a copy that goes into a graph.
#include "linked_driver.h"

enum { STEPS = 20, BYTES = 1 << 20 };

static void wait_across_streams(CUdeviceptr device, void *pinned) {
    CUmodule module;
    CUfunction kernel = load_function("kernel", &module);
    CUstream copying, computing;
    CUevent copied;
    unsigned long long ns = 2000000;
    OK(cuStreamCreate(&copying, 0));
    OK(cuStreamCreate(&computing, 0));
    OK(cuEventCreate(&copied, 0));
    for (int step = 0; step < STEPS; step++) {
        OK(cuMemcpyHtoDAsync(device, pinned, 4000000, copying));
        OK(cuEventRecord(copied, copying));
        OK(cuStreamWaitEvent(computing, copied, 0));
        OK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, computing, (void *[]){&ns}, NULL));
    }
}

int main(int count, char **arguments) {
    static char pageable[BYTES];
    CUdeviceptr device, other_device;
    CUstream stream;
    void *pinned, *unpinned;
    CUcontext peer = open_device(1);
    OK(cuMemAlloc(&other_device, BYTES));
    CUcontext context = open_device(0);
    OK(cuMemAlloc(&device, 4 * BYTES));
    OK(cuMemHostAlloc(&pinned, 4 * BYTES, 0));
    OK(cuMemHostAlloc(&unpinned, BYTES, 0));
    OK(cuStreamCreate(&stream, 0));
    if (count > 1 && is(arguments[1], "streams")) {
        wait_across_streams(device, pinned);
        return cuCtxSynchronize();
    }
    if (count > 1 && is(arguments[1], "capture")) {
        CUgraph graph;
        OK(cuMemsetD8Async(device, 0, 100, stream));
        OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        OK(cuMemcpyHtoDAsync(device, pinned, 1000, stream));
        OK(cuStreamEndCapture(stream, &graph));
        return cuCtxSynchronize();
    }

    // The runtime finds functions in this way.
    __typeof__(cuMemcpy2DAsync) *copy_2d;
    __typeof__(cuMemcpyBatchAsync) *copy_batch;
    OK(cuGetProcAddress("cuMemcpy2DAsync", (void **)&copy_2d, 3020, 0, NULL));
    OK(cuGetProcAddress("cuMemcpyBatchAsync", (void **)&copy_batch, 13000, 0, NULL));
    for (int step = 0; step < STEPS; step++) {
        if (step == STEPS / 2) OK(cuMemFreeHost(unpinned));
        OK(cuMemcpyHtoDAsync(device, unpinned, 70000, stream));
        OK(cuMemcpyHtoDAsync(device, pinned, 200000 + 1000 * step, stream));
        OK(cuMemcpyAsync(device, (CUdeviceptr)pageable, 300000, stream));
        OK(cuMemcpyAsync((CUdeviceptr)pinned, device, 40000, stream));
        OK(cuMemcpyAsync(device, device + BYTES, 0, stream));
        OK(cuMemcpyDtoDAsync(device, device + BYTES, 50000, stream));
        OK(cuMemcpyPeerAsync(other_device, peer, device, context, 600000, stream));
        CUDA_MEMCPY2D rows = {.srcMemoryType = CU_MEMORYTYPE_DEVICE, .srcDevice = device, .srcPitch = 1024,
                              .dstMemoryType = CU_MEMORYTYPE_HOST, .dstHost = pinned, .dstPitch = 1024,
                              .WidthInBytes = 1000, .Height = 70};
        OK(copy_2d(&rows, stream));
        CHECK(copy_2d(NULL, stream) == CUDA_ERROR_INVALID_VALUE);
        CUdeviceptr to[] = {device, device}, from[] = {(CUdeviceptr)pinned, device + BYTES};
        OK(copy_batch(to, from, (size_t[]){80000, 90000}, 2, NULL, NULL, 0, stream));
        OK(cuMemsetD2D32Async(device, 4096, 0, 100, 25, stream));
        OK(cuStreamSynchronize(stream));
        OK(cuMemcpyDtoH(pageable, device, 500000));
    }
    OK(cuMemFree(device));
}
