// Copies and memsets of each kind, with each kind of synchronization. It prints a checksum of what has arrived.
#include <vector>

#include "common.cuh"

constexpr size_t BYTES = 8 << 20, PITCH = 4096;

__device__ char table[4096];

extern "C" __global__ void increment(unsigned char* data) { data[blockIdx.x * blockDim.x + threadIdx.x]++; }

int main() {
    std::vector<unsigned char> pageable(BYTES, 1), result(BYTES);
    unsigned char *pinned, *device, *other;
    cudaArray_t array;
    cudaStream_t stream, side;
    cudaEvent_t copied;
    const cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
    CHECK(cudaMallocHost(&pinned, BYTES));
    CHECK(cudaMalloc(&device, BYTES));
    CHECK(cudaMalloc(&other, BYTES));
    CHECK(cudaMallocArray(&array, &format, 256, 64));
    CHECK(cudaStreamCreate(&stream));
    CHECK(cudaStreamCreate(&side));
    CHECK(cudaEventCreate(&copied));
    std::memset(pinned, 2, BYTES);

    unsigned long checksum = 0;
    for (int step = 0; step < 40; step++) {
        CHECK(cudaMemcpy(device, pageable.data(), BYTES, cudaMemcpyHostToDevice));
        CHECK(cudaMemcpyAsync(other, pinned, BYTES - 4096 * step, cudaMemcpyHostToDevice, side));
        CHECK(cudaEventRecord(copied, side));
        CHECK(cudaStreamWaitEvent(stream, copied, 0));
        CHECK(cudaMemcpyAsync(device, other, BYTES / 2, cudaMemcpyDeviceToDevice, stream));
        CHECK(cudaMemsetAsync(other, step, BYTES, stream));
        CHECK(cudaMemset2DAsync(device, PITCH, step, 1024, 16, stream));
        increment<<<1024, 256, 0, stream>>>(device);
        CHECK(cudaMemcpy2DAsync(other, PITCH, pinned, PITCH, 1024, 100, cudaMemcpyHostToDevice, stream));
        CHECK(cudaMemcpy2DToArrayAsync(array, 0, 0, device, PITCH, 1024, 64, cudaMemcpyDeviceToDevice, stream));
        CHECK(cudaMemcpyToSymbolAsync(table, pinned, sizeof table, 0, cudaMemcpyHostToDevice, stream));
        cudaMemcpy3DParms box = {};
        box.srcPtr = make_cudaPitchedPtr(device, PITCH, PITCH, 32);
        box.dstPtr = make_cudaPitchedPtr(other, PITCH, PITCH, 32);
        box.extent = make_cudaExtent(2048, 32, 4);
        box.kind = cudaMemcpyDeviceToDevice;
        CHECK(cudaMemcpy3DAsync(&box, stream));
        CHECK(cudaMemcpyAsync(pinned, device, BYTES / 4, cudaMemcpyDefault, stream));
        CHECK(cudaEventSynchronize(copied));
        CHECK(cudaStreamSynchronize(stream));
        CHECK(cudaMemcpy(result.data(), other, BYTES, cudaMemcpyDefault));
        CHECK(cudaDeviceSynchronize());
        for (size_t at = 0; at < BYTES; at += 4099) checksum = checksum * 31 + result[at] + pinned[at];
    }
    CHECK(cudaFree(other));
    std::printf("%lu\n", checksum);
}
