// unchecked_fault return|reset|query: the last kernel writes far outside its buffer, and nothing waits for it.
#include "common.cuh"

__global__ void store(int* value, long offset) { value[offset] = 1; }

int main(int, char** argv) {
    int* value;
    CHECK(cudaMalloc(&value, sizeof *value));
    store<<<1, 1>>>(value, 0);
    CHECK(cudaDeviceSynchronize());
    store<<<1, 1>>>(value, 1L << 36);
    // The driver needs a moment to learn of the fault, and longer if other programs share the GPU.
    sleep_ms(4000);
    if (std::strcmp(argv[1], "reset") == 0) cudaDeviceReset();
    cudaStreamCaptureStatus status;
    return std::strcmp(argv[1], "query") == 0 && cudaStreamIsCapturing(nullptr, &status) != cudaSuccess;
}
