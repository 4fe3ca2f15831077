// A fake libnvidia-ml with two GPUs, whose UUIDs are the fake driver's.
//
// The file that FAKE_NVML_USAGE names describes GPU 0: the bytes in use, and then a pid and its bytes for each process.
// Without that file nothing is in use. Each reading of GPU 0 appends a byte to the file that FAKE_NVML_READINGS names.
// FAKE_NVML_HANG names a function that never returns.

#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, INSUFFICIENT_SIZE = 7, VERSION_MISMATCH = 25 };
enum { GPUS = 2, MAX_PROCESSES = 8 };

// nvmlMemory_v2_t
typedef struct {
    unsigned version;
    unsigned long long total, reserved, free, used;
} Memory;

// nvmlProcessInfo_t
typedef struct {
    unsigned pid;
    unsigned long long bytes;
    unsigned gpu_instance, compute_instance;
} Process;

typedef struct {
    unsigned long long used;
    unsigned count;
    Process processes[MAX_PROCESSES];
} Usage;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void hang_if_asked(const char *function) {
    const char *asked = getenv("FAKE_NVML_HANG");
    if (!asked || strcmp(asked, function) != 0) return;
    pthread_mutex_lock(&lock);
    for (;;) pause();
}

// A library that cleans up at exit waits for its calls in progress.
__attribute__((destructor)) static void clean_up(void) { pthread_mutex_lock(&lock); }

static FILE *open_named_by(const char *variable, const char *mode) {
    const char *path = getenv(variable);
    return path ? fopen(path, mode) : NULL;
}

static Usage usage_of(uintptr_t gpu) {
    Usage usage = {0};
    FILE *file = gpu == 0 ? open_named_by("FAKE_NVML_USAGE", "re") : NULL;
    if (!file) return usage;
    if (fscanf(file, "%llu", &usage.used) == 1) {
        Process *next = usage.processes;
        while (usage.count < MAX_PROCESSES && fscanf(file, "%u %llu", &next->pid, &next->bytes) == 2) {
            usage.count++;
            next++;
        }
    }
    fclose(file);
    return usage;
}

int nvmlInit_v2(void) {
    hang_if_asked(__func__);
    return SUCCESS;
}

int nvmlShutdown(void) { return SUCCESS; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = GPUS;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t *gpu) {
    *gpu = index;
    return index < GPUS ? SUCCESS : INVALID_ARGUMENT;
}

int nvmlDeviceGetUUID(uintptr_t gpu, char *uuid, unsigned length) {
    snprintf(uuid, length, "GPU-01%02x0000-0000-0000-0000-000000000000", (unsigned)gpu);
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo_v2(uintptr_t gpu, Memory *memory) {
    hang_if_asked(__func__);
    if (memory->version != (sizeof *memory | 2 << 24)) return VERSION_MISMATCH;
    memory->total = 80ull << 30;
    memory->reserved = 512 << 20;
    memory->used = usage_of(gpu).used;
    memory->free = memory->total - memory->reserved - memory->used;
    FILE *readings = gpu == 0 ? open_named_by("FAKE_NVML_READINGS", "ae") : NULL;
    if (readings) {
        fputc('.', readings);
        fclose(readings);
    }
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(uintptr_t gpu, unsigned *count, Process *processes) {
    Usage usage = usage_of(gpu);
    unsigned room = *count;
    *count = usage.count;
    if (room < usage.count) return INSUFFICIENT_SIZE;
    for (unsigned index = 0; index < usage.count; index++) processes[index] = usage.processes[index];
    return SUCCESS;
}
