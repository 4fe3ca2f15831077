// Launches each kind of kernel that nvcc makes another stub for, and one of them from two places.
#include <cuda_runtime.h>

__global__ void shared(float*) {}
extern "C" __global__ void unmangled(int) {}
template <class T> __global__ void generic(T*) {}
static __global__ void internal(int) {}
namespace {
__global__ void anonymous(int) {}
}

// Without this, an optimizer ends each function with a jump to the stub, which leaves no frame.
static volatile int launches;

__attribute__((noinline)) void predict() {
    shared<<<1, 1>>>(nullptr);  // predict
    launches = 1;
}

__attribute__((noinline)) void correct() {
    for (int i = 0; i < 2; i++) shared<<<1, 1>>>(nullptr);  // correct
    launches = 2;
}

__attribute__((noinline)) void others() {
    unmangled<<<1, 1>>>(0);  // unmangled
    generic<int><<<1, 1>>>(nullptr);  // generic
    internal<<<1, 1>>>(0);  // internal
    anonymous<<<1, 1>>>(0);  // anonymous
    launches = 4;
}

int main() {
    float* block;
    if (cudaMalloc(&block, 64 << 20)) return 1;  // allocation
    for (int step = 0; step < 20; step++) {
        predict();
        correct();
        others();
        if (cudaDeviceSynchronize()) return 1;
    }
}
