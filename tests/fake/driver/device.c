// Device queries.
#include "driver.h"

#include <stdio.h>

int device_count(void) {
    long count = knob("FAKE_CUDA_DEVICES", 1);
    return count < MAX_DEVICES ? count : MAX_DEVICES;
}

static CUresult check(CUdevice device) {
    return device >= 0 && device < device_count() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetCount(int *count) {
    ENTER(cuDeviceGetCount, count);
    *count = device_count();
    return LEAVE(CUDA_SUCCESS);
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    ENTER(cuDeviceGet, device, ordinal);
    *device = ordinal;
    return LEAVE(check(ordinal));
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    ENTER(cuDeviceGetName, name, length, device);
    snprintf(name, length, "Fake GPU %d", device);
    return LEAVE(check(device));
}

// Only with FAKE_CUDA_MIG, the number of an instance. The first version names the whole GPU.
static CUresult uuid_of(CUuuid *uuid, CUdevice device, char instance) {
    *uuid = (CUuuid){{1, device, instance}};
    return getenv("FAKE_CUDA_MIG") ? check(device) : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) { return uuid_of(uuid, device, 0); }

#if FAKE_CUDA_VERSION >= 11040
CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) { return uuid_of(uuid, device, knob("FAKE_CUDA_MIG", 0)); }
#endif

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) {
    ENTER(cuDeviceTotalMem_v2, bytes, device);
    *bytes = memory_bytes();
    return LEAVE(check(device));
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    ENTER(cuDeviceGetAttribute, value, attribute, device);
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = 8; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = 6; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = 84; break;
    default: *value = 0;
    }
    return LEAVE(check(device));
}
