// Contexts. Destroying one unloads its modules, which frees their function handles for reuse.
#include "driver.h"

#include <pthread.h>
#include <stdlib.h>

_Thread_local CUcontext active_context;

// How many threads are in cuCtxSynchronize. cuda.h forbids destroying a context meanwhile.
static _Atomic int synchronizing;

static struct CUctx_st primary[MAX_DEVICES];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_uint last_id;

static void create(CUcontext context, CUdevice device) {
    context->id = ++last_id;
    context->device = device;
    context->fault = CUDA_SUCCESS;
    context->default_stream = stream_new(context);
    announce(CUPTI_CBID_RESOURCE_CONTEXT_CREATED, context, NULL);
}

static CUresult destroy(CUcontext context) {
    if (!context || !context->default_stream) return CUDA_ERROR_INVALID_CONTEXT;
    if (synchronizing && knob("FAKE_CUDA_STRICT_DESTROY", 0)) abort();
    wait_for_context(context);
    announce(CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING, context, NULL);
    unload_modules_of(context);
    forget_shared_memory_of(context);
    context->id = 0;
    context->default_stream = NULL;
    context->references = 0;
    if (active_context == context) active_context = NULL;
    return CUDA_SUCCESS;
}

static CUresult release(CUdevice device) {
    pthread_mutex_lock(&lock);
    CUresult result = --primary[device].references > 0 ? CUDA_SUCCESS : destroy(&primary[device]);
    pthread_mutex_unlock(&lock);
    return result;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    ENTER(cuDevicePrimaryCtxRetain, context, device);
    if (device < 0 || device >= device_count()) return LEAVE(CUDA_ERROR_INVALID_DEVICE);
    pthread_mutex_lock(&lock);
    *context = &primary[device];
    if (primary[device].references++ == 0) create(*context, device);
    pthread_mutex_unlock(&lock);
    return LEAVE(CUDA_SUCCESS);
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    ENTER(cuDevicePrimaryCtxRelease, device);
    return LEAVE(release(device));
}

CUresult cuDevicePrimaryCtxReset(CUdevice device) {
    ENTER(cuDevicePrimaryCtxReset, device);
    return LEAVE(destroy(&primary[device]));
}

#if FAKE_CUDA_VERSION >= 11000
CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    ENTER(cuDevicePrimaryCtxRelease_v2, device);
    return LEAVE(release(device));
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device) {
    ENTER(cuDevicePrimaryCtxReset_v2, device);
    return LEAVE(destroy(&primary[device]));
}
#endif

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device) {
    ENTER(cuCtxCreate_v2, context, flags, device);
    active_context = *context = calloc(1, sizeof **context);
    create(*context, device);
    return LEAVE(CUDA_SUCCESS);
}

CUresult cuCtxDestroy(CUcontext context) {
    ENTER(cuCtxDestroy, context);
    return LEAVE(destroy(context));
}

CUresult cuCtxDestroy_v2(CUcontext context) {
    ENTER(cuCtxDestroy_v2, context);
    return LEAVE(destroy(context));
}

CUresult cuCtxSetCurrent(CUcontext context) {
    ENTER(cuCtxSetCurrent, context);
    active_context = context;
    return LEAVE(CUDA_SUCCESS);
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    ENTER(cuCtxGetCurrent, context);
    *context = active_context;
    return LEAVE(CUDA_SUCCESS);
}

CUresult cuCtxGetDevice(CUdevice *device) {
    ENTER(cuCtxGetDevice, device);
    if (!active_context) return LEAVE(CUDA_ERROR_INVALID_CONTEXT);
    *device = active_context->device;
    return LEAVE(CUDA_SUCCESS);
}

CUresult cuCtxSynchronize(void) {
    ENTER_WITHOUT_PARAMS(cuCtxSynchronize);
    if (!active_context) return LEAVE(CUDA_ERROR_INVALID_CONTEXT);
    synchronizing++;
    wait_for_context(active_context);
    synchronizing--;
    return LEAVE(sticky_error(active_context));
}

#if FAKE_CUDA_VERSION >= 13000
CUresult cuCtxSynchronize_v2(CUcontext context) {
    ENTER(cuCtxSynchronize_v2, context);
    if (!context) context = active_context;
    if (!context) return LEAVE(CUDA_ERROR_INVALID_CONTEXT);
    synchronizing++;
    wait_for_context(context);
    synchronizing--;
    return LEAVE(sticky_error(context));
}
#endif

#if FAKE_CUDA_VERSION >= 12000
CUresult cuCtxGetId(CUcontext context, unsigned long long *id) {
    ENTER(cuCtxGetId, context, id);
    *id = context->id;
    return LEAVE(context->id ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED);
}
#endif
