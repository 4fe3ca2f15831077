// Each round queues 101 kernels. In round 80, the one in the middle writes far outside its buffer.
#include "common.cuh"

__global__ void before(int* value) { *value += 1; }
__global__ void store(int* value, long offset) { value[offset] = 1; }
__global__ void after(int* value) { *value += 2; }

int main() {
    int* value;
    CHECK(cudaMalloc(&value, sizeof *value));
    for (int round = 0; round < 100; round++) {
        for (int i = 0; i < 50; i++) before<<<1, 1>>>(value);
        store<<<1, 1>>>(value, round == 80 ? 1L << 36 : 0);
        for (int i = 0; i < 50; i++) after<<<1, 1>>>(value);
        if (cudaDeviceSynchronize() != cudaSuccess) return 1;
    }
}
