// Allocates in each way that the driver has. At the peak, 1, 2, 4, 8, 16 and 32 MiB are alive.
#include "check.h"
#include "gpu.h"

#include <cuda.h>

enum { MIB = 1 << 20 };

static CUmemGenericAllocationHandle create(size_t bytes, CUmemLocationType where) {
    CUmemGenericAllocationHandle handle;
    OK(cuMemCreate(&handle, bytes, &(CUmemAllocationProp){.location.type = where}, 0));
    return handle;
}

int main(void) {
    CUdeviceptr plain, managed, pitched, ordered, refused;
    size_t pitch;
    void *by_runtime;
    OK(gpu_init());

    // All of this is gone before the peak: a context's blocks end with it.
    CUcontext first, second;
    OK(cuCtxGetCurrent(&first));
    CUresult cuCtxCreate_v2(CUcontext *, unsigned, CUdevice);
    OK(cuCtxCreate_v2(&second, 0, 0));
    OK(cuMemAlloc(&plain, 3 * MIB));
    OK(cuCtxDestroy(second));
    OK(cuCtxSetCurrent(first));
    OK(cuMemAllocAsync(&ordered, 5 * MIB, NULL));
    OK(cuMemFreeAsync(ordered, NULL));
    // This is how NCCL frees.
    CUmemGenericAllocationHandle handle = create(7 * MIB, CU_MEM_LOCATION_TYPE_DEVICE), again;
    OK(cuMemMap(handle, 7 * MIB, 0, handle, 0));
    OK(cuMemRetainAllocationHandle(&again, (void *)handle));
    OK(cuMemRelease(again));
    OK(cuMemUnmap(handle, 7 * MIB));
    OK(cuMemRelease(handle));

    create(100 * MIB, CU_MEM_LOCATION_TYPE_HOST_NUMA);
    // A mapping keeps the memory after its handle is released.
    handle = create(16 * MIB, CU_MEM_LOCATION_TYPE_DEVICE);
    OK(cuMemMap(handle, 16 * MIB, 0, handle, 0));
    OK(cuMemRelease(handle));
    OK(cuMemAlloc(&plain, 1 * MIB));
    OK(cuMemAllocManaged(&managed, 2 * MIB, CU_MEM_ATTACH_GLOBAL));
    OK(cuMemAllocPitch(&pitched, &pitch, 1000, 4096, 4));
    OK(cuMemAllocAsync(&ordered, 8 * MIB, NULL));
    OK(gpu_malloc(&by_runtime, 32 * MIB));
    if (cuMemAlloc(&refused, 1L << 39) != CUDA_ERROR_OUT_OF_MEMORY) return 1;
    OK(gpu_launch("kernel", 1000, 1, 0));
    OK(gpu_free(by_runtime));
    return gpu_sync();
}
