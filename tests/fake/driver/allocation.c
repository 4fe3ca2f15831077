// Allocations. FAKE_CUDA_MEMORY is the GPUs' size in bytes, and they share one count of what is used.
// Each takes FAKE_CUDA_ALLOCATION_NS.
#include "driver.h"

// An address holds the number of its allocation, by which a free finds the size.
enum { NUMBER_SHIFT = 40, MAX_ALLOCATIONS = 1 << 22, PITCH = 512 };

static _Atomic size_t used;
static _Atomic size_t sizes[MAX_ALLOCATIONS];
static _Atomic uint8_t devices[MAX_ALLOCATIONS];

size_t memory_bytes(void) { return knob("FAKE_CUDA_MEMORY", 80L << 30); }

static CUresult take(unsigned long long *address, size_t bytes) {
    static _Atomic uint64_t allocations;
    wait_until(read_clock(CLOCK_MONOTONIC) + knob("FAKE_CUDA_ALLOCATION_NS", 0));
    if (atomic_fetch_add(&used, bytes) + bytes > memory_bytes()) {
        used -= bytes;
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    uint64_t number = 1 + allocations++ % (MAX_ALLOCATIONS - 1);
    sizes[number] = bytes;
    devices[number] = active_context ? active_context->device : 0;
    *address = number << NUMBER_SHIFT;
    return CUDA_SUCCESS;
}

int device_at(CUdeviceptr address) {
    uint64_t number = (address >> NUMBER_SHIFT) % MAX_ALLOCATIONS;
    return address - (number << NUMBER_SHIFT) < sizes[number] ? devices[number] : -1;
}

static CUresult give_back(unsigned long long address) {
    used -= atomic_exchange(&sizes[(address >> NUMBER_SHIFT) % MAX_ALLOCATIONS], 0);
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo_v2(size_t *free, size_t *total) {
    ENTER(cuMemGetInfo_v2, free, total);
    *total = memory_bytes();
    *free = *total - used;
    return LEAVE(CUDA_SUCCESS);
}

CUresult cuMemAlloc_v2(CUdeviceptr *pointer, size_t bytes) {
    ENTER(cuMemAlloc_v2, pointer, bytes);
    return LEAVE(take(pointer, bytes));
}

CUresult cuMemAllocManaged(CUdeviceptr *pointer, size_t bytes, unsigned flags) {
    ENTER(cuMemAllocManaged, pointer, bytes, flags);
    return LEAVE(take(pointer, bytes));
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *pointer, size_t *pitch, size_t width, size_t height, unsigned element) {
    ENTER(cuMemAllocPitch_v2, pointer, pitch, width, height, element);
    *pitch = (width + PITCH - 1) / PITCH * PITCH;
    return LEAVE(take(pointer, *pitch * height));
}

CUresult cuMemAllocAsync(CUdeviceptr *pointer, size_t bytes, CUstream stream) {
    ENTER(cuMemAllocAsync, pointer, bytes, stream);
    return LEAVE(take(pointer, bytes));
}

CUresult cuMemFree_v2(CUdeviceptr pointer) {
    ENTER(cuMemFree_v2, pointer);
    return LEAVE(give_back(pointer));
}

CUresult cuMemFreeAsync(CUdeviceptr pointer, CUstream stream) {
    ENTER(cuMemFreeAsync, pointer, stream);
    return LEAVE(give_back(pointer));
}

// A handle is made like an address, and a program must map it at that very address. Its memory is never given back.
CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes, const CUmemAllocationProp *properties,
                     unsigned long long flags) {
    ENTER(cuMemCreate, handle, bytes, properties, flags);
    return LEAVE(take(handle, bytes));
}

CUresult cuMemMap(CUdeviceptr pointer, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
    ENTER(cuMemMap, pointer, bytes, offset, handle, flags);
    return LEAVE(pointer == handle ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE);
}

CUresult cuMemUnmap(CUdeviceptr pointer, size_t bytes) {
    ENTER(cuMemUnmap, pointer, bytes);
    return LEAVE(CUDA_SUCCESS);
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *pointer) {
    ENTER(cuMemRetainAllocationHandle, handle, pointer);
    *handle = (CUmemGenericAllocationHandle)pointer;
    return LEAVE(CUDA_SUCCESS);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    ENTER(cuMemRelease, handle);
    return LEAVE(CUDA_SUCCESS);
}
