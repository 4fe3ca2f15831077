// long_run STEPS KERNELS eager|graph
// Each step uploads a batch, runs KERNELS kernels, by themselves or as one graph, and synchronizes. After each tenth of
// the steps, it prints the process's resident bytes.
#include "driver.h"

#include <string.h>
#include <unistd.h>

enum { PARTS = 10, SHAPES = 40, BATCH_BYTES = 4096, NON_BLOCKING = 1, CAPTURE_THREAD_LOCAL = 1 };

static void print_memory(void) {
    long pages;
    FILE *statm = fopen("/proc/self/statm", "r");
    check(!statm || fscanf(statm, "%*d %ld", &pages) != 1, "reading /proc/self/statm");
    fclose(statm);
    printf("%ld\n", pages * sysconf(_SC_PAGESIZE));
}

// Like a model, it has equal blocks between a first and a last kernel. The kernels are short, so that an hour's launches
// take minutes on the fake driver.
static void launch_step(void *kernel, long count, void *stream) {
    for (long i = 0; i < count; i++) {
        int grid = i == 0 ? SHAPES + 1 : i == count - 1 ? SHAPES + 2 : 1 + i % SHAPES;
        unsigned long long ns = 200 + 10 * grid;
        void *parameters[] = {&ns};
        CALL(cuLaunchKernel, (void *, int, int, int, int, int, int, int, void *, void **, void **), kernel, grid, 1, 1,
             1, 1, 1, 0, stream, parameters, NULL);
    }
}

int main(int argc, char **argv) {
    check(argc != 4, "reading the arguments");
    long steps = atol(argv[1]), kernels = atol(argv[2]);
    open_gpu();
    void *stream, *graph, *executable = NULL, *batch, *eager = kernel("eager");
    unsigned long long input;
    CALL(cuStreamCreate, (void **, unsigned), &stream, NON_BLOCKING);
    CALL(cuMemAlloc_v2, (unsigned long long *, size_t), &input, BATCH_BYTES);
    CALL(cuMemHostAlloc, (void **, size_t, unsigned), &batch, BATCH_BYTES, 0);
    if (strcmp(argv[3], "graph") == 0) {
        CALL(cuStreamBeginCapture_v2, (void *, int), stream, CAPTURE_THREAD_LOCAL);
        launch_step(kernel("node"), kernels, stream);
        CALL(cuStreamEndCapture, (void *, void **), stream, &graph);
        CALL(cuGraphInstantiateWithFlags, (void **, void *, unsigned long long), &executable, graph, 0);
    }
    for (long part = 1, step = 0; part <= PARTS; part++) {
        for (; step < steps * part / PARTS; step++) {
            CALL(cuMemcpyHtoDAsync_v2, (unsigned long long, void *, size_t, void *), input, batch, BATCH_BYTES, stream);
            if (executable) CALL(cuGraphLaunch, (void *, void *), executable, stream);
            else launch_step(eager, kernels, stream);
            CALL(cuStreamSynchronize, (void *), stream);
        }
        print_memory();
    }
}
