// What nvcc's stubs call in the static runtime, on top of the fake one.
#include <cuda_runtime_api.h>
#include <stdint.h>

const void *fakeRegisterKernel(const char *name);

static struct {
    const void *function, *kernel;
} kernels[64];
static int count;

void **__cudaRegisterFatBinary(void *image) { return image; }
void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
char __cudaInitModule() { return 1; }
unsigned __cudaPushCallConfiguration() { return 0; }
cudaError_t __cudaPopCallConfiguration() { return cudaSuccess; }

void __cudaRegisterFunction(void **image __attribute__((unused)), const void *function, const char *name) {
    kernels[count].function = function;
    kernels[count++].kernel = fakeRegisterKernel(name);
}

cudaError_t __cudaGetKernel(const void **kernel, const void *function) {
    for (int index = 0; index < count; index++)
        if (kernels[index].function == function) *kernel = kernels[index].kernel;
    return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void *kernel) {
    uint64_t duration_ns = 1000;
    return cudaLaunchKernel(kernel, (dim3){1, 1, 1}, (dim3){1, 1, 1}, (void *[]){&duration_ns}, 0, NULL);
}
