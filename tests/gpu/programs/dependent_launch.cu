// Prints in how many of 300 pairs the second kernel started while the first was running, which a marker would prevent.
#include "common.cuh"

__device__ volatile int started, overlapped;

__global__ void primary(int pair) {
    cudaTriggerProgrammaticLaunchCompletion();
    for (long long start = clock64(); started != pair && clock64() - start < 40'000'000;) {}
    overlapped = overlapped + (started == pair);
}

__global__ void secondary(int pair) {
    started = pair;
    cudaGridDependencySynchronize();
}

int main() {
    cudaFuncAttributes loaded;
    CHECK(cudaFuncGetAttributes(&loaded, secondary));
    cudaLaunchAttribute attribute = {cudaLaunchAttributeProgrammaticStreamSerialization};
    attribute.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config = {dim3(1), dim3(1), 0, nullptr, &attribute, 1};
    CHECK(cudaStreamCreate(&config.stream));
    for (int pair = 1; pair <= 300; pair++) {
        primary<<<1, 1, 0, config.stream>>>(pair);
        CHECK(cudaLaunchKernelEx(&config, secondary, pair));
    }
    int count;
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaMemcpyFromSymbol(&count, overlapped, sizeof count));
    printf("%d\n", count);
}
