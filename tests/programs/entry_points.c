// Launches once through each entry point, and prints which of the driver's functions ran.
// Each kernel is named after its entry point.
//
// usage: entry_points linked | dlsym | proc VERSION | proc-of-proc VERSION
#include "check.h"

#include <cuda.h>
#include <dlfcn.h>

typedef CUresult (*GetProcAddressV1)(const char *, void **, int, cuuint64_t);

static const char *route;
static int version;
static void *library;

#ifdef LINKED
__typeof__(cuLaunchKernel) cuLaunchKernel_ptsz;
__typeof__(cuLaunchKernelEx) cuLaunchKernelEx_ptsz;
__typeof__(cuLaunchCooperativeKernel) cuLaunchCooperativeKernel_ptsz;
__typeof__(cuGraphLaunch) cuGraphLaunch_ptsz;
#define FIND(name) name
#define FIND_LAUNCH(name, per_thread) (per_thread ? name##_ptsz : name)
#else
#define TEXT(name) #name
#define FIND(name) ((__typeof__(name) *)find(#name, TEXT(name), 0))
#define FIND_LAUNCH(name, per_thread)                                                              \
    ((__typeof__(name) *)find(#name, per_thread ? #name "_ptsz" : #name, per_thread))

static void *ask(void *get, const char *name, int per_thread) {
    cuuint64_t flags = per_thread ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : 0;
    void *function;
    if (version >= 12000)
        OK(((__typeof__(cuGetProcAddress_v2) *)get)(name, &function, version, flags, NULL));
    else
        OK(((GetProcAddressV1)get)(name, &function, version, flags));
    return function;
}

static void *find(const char *name, const char *exported_name, int per_thread) {
    if (is(route, "dlsym")) return dlsym(library, exported_name);
    void *get = dlsym(library, version >= 12000 ? "cuGetProcAddress_v2" : "cuGetProcAddress");
    if (is(route, "proc-of-proc")) get = ask(get, "cuGetProcAddress", 0);
    return ask(get, name, per_thread);
}
#endif

static CUfunction kernel(const char *name, int per_thread) {
    char full_name[64];
    snprintf(full_name, sizeof full_name, "%s%s", name, per_thread ? "_ptsz" : "");
    CUmodule module;
    CUfunction function;
    OK(FIND(cuModuleLoadData)(&module, ""));
    OK(FIND(cuModuleGetFunction)(&function, module, full_name));
    return function;
}

static CUgraphExec graph_of(CUfunction function, void **args) {
    CUstream stream;
    CUgraph graph;
    CUgraphExec executable;
    OK(FIND(cuStreamCreate)(&stream, 0));
    OK(FIND(cuStreamBeginCapture)(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(FIND(cuLaunchKernel)(function, 2, 3, 4, 5, 6, 7, 8, stream, args, NULL));
    OK(FIND(cuStreamEndCapture)(stream, &graph));
    OK(FIND(cuGraphInstantiateWithFlags)(&executable, graph, 0));
    return executable;
}

static void launched(CUresult result) {
    const char *(*last_entry_point)(void) = dlsym(library, "fakeLastEntryPoint");
    OK(result);
    puts(last_entry_point());
}

int main(int argc, char **argv) {
    route = argv[1];
    version = argc > 2 ? atoi(argv[2]) : 0;
    CHECK(library = dlopen("libcuda.so.1", RTLD_NOW));

    CUcontext context;
    OK(FIND(cuInit)(0));
    OK(FIND(cuDevicePrimaryCtxRetain)(&context, 0));
    OK(FIND(cuCtxSetCurrent)(context));

    uint64_t ns = 1234;
    void *args[] = {&ns};
    CUlaunchConfig config = {2, 3, 4, 5, 6, 7, 8, NULL, NULL, 0};
    for (int own = 0; own < 2; own++) {
        CUfunction plain = kernel("plain", own), extended = kernel("extended", own);
        CUfunction cooperative = kernel("cooperative", own);
        CUgraphExec graph = graph_of(kernel("node", own), args);
        launched(FIND_LAUNCH(cuLaunchKernel, own)(plain, 2, 3, 4, 5, 6, 7, 8, NULL, args, NULL));
        launched(FIND_LAUNCH(cuLaunchKernelEx, own)(&config, extended, args, NULL));
        launched(FIND_LAUNCH(cuLaunchCooperativeKernel, own)(cooperative, 2, 3, 4, 5, 6, 7, 8, NULL, args));
        launched(FIND_LAUNCH(cuGraphLaunch, own)(graph, NULL));
    }
    // From CUDA 13, the function of this name takes a context.
    void *volatile synchronize = (void *)FIND(cuCtxSynchronize);
    OK(((CUresult(*)(CUcontext))synchronize)(NULL));
}
