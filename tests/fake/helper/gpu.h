// A small API over the fake runtime, for test programs in C and, through fakegpu.py, in Python.
// Streams are small numbers, created on first use; 0 is the default stream.
// Unless noted, a function returns CUDA's result code.
#pragma once

#include <stdint.h>

enum { GPU_HOST_TO_DEVICE = 1, GPU_DEVICE_TO_HOST = 2, GPU_DEVICE_TO_DEVICE = 3 };

// Starts CUDA without putting any work on the GPU.
int gpu_init(void);
int gpu_set_device(int device);

// Loads a module. The image is a cubin as long as its ELF header says, or else a string.
int gpu_load_cubin(const void *image);

// Launches the named kernel `count` times, each lasting `ns`, with grid (4, 2, 1) and block (128, 1, 1).
int gpu_launch(const char *name, uint64_t ns, uint64_t count, int stream);

// Launches it once on the default stream, with a grid of so many blocks.
int gpu_launch_blocks(const char *name, uint64_t ns, unsigned blocks);

// Copies and memsets take one nanosecond for each byte.
int gpu_copy(int direction, uint64_t bytes, int stream);
int gpu_memset(uint64_t bytes, int stream);
int gpu_malloc(void **pointer, uint64_t bytes);
int gpu_free(void *pointer);
int gpu_malloc_and_free(uint64_t bytes);
int gpu_sync(void);
int gpu_sync_stream(int stream);

int gpu_capture_begin(int stream);
int gpu_capture_end(int stream, void **graph);
int gpu_replay(void *graph, int stream);

int gpu_profiler_start(void);
int gpu_profiler_stop(void);

// NVTX, through NVIDIA's headers. These always return 0.
int gpu_range_push(const char *text);
int gpu_range_pop(void);
int gpu_mark(const char *text);
