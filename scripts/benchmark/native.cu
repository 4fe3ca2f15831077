// native PAIRS LAUNCHES
// Times batches of launches in turn on the thread's own stack and on a coroutine's, which kerntap does not unwind.
// Prints the nanoseconds for one launch on each, a pair to a line.

#include <cuda_runtime.h>
#include <ucontext.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>

__global__ void empty() {}

static int launches;
static double launch_ns;

// With these, the stack has as many frames of the program's own as a small application's.
template <int depth> __attribute__((noinline)) void launch() {
    if constexpr (depth == 0) empty<<<1, 1>>>();
    else launch<depth - 1>();
    asm volatile("");
}

static void batch() {
    const auto start = std::chrono::steady_clock::now();
    for (int index = 0; index < launches; index++) launch<4>();
    launch_ns = std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() / launches;
    if (cudaDeviceSynchronize() != cudaSuccess) std::_Exit(1);
}

static void batch_on_coroutine() {
    alignas(64) static char stack[8 << 20];
    ucontext_t caller, coroutine;
    getcontext(&coroutine);
    coroutine.uc_stack.ss_sp = stack;
    coroutine.uc_stack.ss_size = sizeof stack;
    coroutine.uc_link = &caller;
    makecontext(&coroutine, batch, 0);
    swapcontext(&caller, &coroutine);
}

int main(int argc, char** argv) {
    if (argc != 3) return 2;
    launches = std::atoi(argv[2]);
    batch();
    for (int pair = 0; pair < std::atoi(argv[1]); pair++) {
        double times[2];
        for (int side : {pair % 2, 1 - pair % 2}) {
            side == 0 ? batch() : batch_on_coroutine();
            times[side] = launch_ns;
        }
        std::printf("pair %f %f\n", times[0], times[1]);
    }
}
