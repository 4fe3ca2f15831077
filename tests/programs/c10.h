// The two functions of PyTorch's libc10 to which its allocators report.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    int8_t type, index;
} Device;

#define FIRST_GPU ((Device){1, 0})

void report_usage(void *address, int64_t bytes, size_t allocated, size_t reserved, Device device)
    __asm__("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");
void report_failure(int64_t bytes, size_t allocated, size_t reserved, Device device)
    __asm__("_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE");
