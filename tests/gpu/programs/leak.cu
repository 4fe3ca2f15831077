// Each step frees its scratch buffer, but not its 3 MiB of results.
#include "common.cuh"

__global__ void fill(char* bytes) { bytes[threadIdx.x] = 1; }
__global__ void gather(char* to, const char* from) { to[threadIdx.x] = from[threadIdx.x]; }

int main() {
    for (int step = 0; step < 60; step++) {
        char *scratch, *results;
        CHECK(cudaMalloc(&scratch, 20 << 20));
        CHECK(cudaMalloc(&results, 3 << 20));
        fill<<<1, 32>>>(scratch);
        gather<<<1, 32>>>(results, scratch);
        CHECK(cudaDeviceSynchronize());
        CHECK(cudaFree(scratch));
    }
}
