// What a progress marker must keep clear of. The fake driver aborts if one is captured, or written after a reset.
// The program prints how many markers were queued, and how many of them kept a programmatic launch from overlapping.
#include "check.h"

#include <cuda.h>

unsigned long fakeMarkers(void);
unsigned fakeBrokenOverlaps(void);

static CUfunction begin(void) {
    CUcontext context;
    CUmodule module;
    CUfunction function;
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    OK(cuModuleLoadData(&module, "module"));
    OK(cuModuleGetFunction(&function, module, "kernel"));
    return function;
}

static void launch(CUfunction function, CUstream stream, int count, int is_programmatic) {
    CUlaunchAttribute attribute = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
    attribute.value.programmaticStreamSerializationAllowed = 1;
    CUlaunchConfig config = {1, 1, 1, 1, 1, 1, 0, stream, &attribute, is_programmatic};
    for (int i = 0; i < count; i++) OK(cuLaunchKernelEx(&config, function, NULL, NULL));
}

int main(void) {
    OK(cuInit(0));
    for (int round = 0; round < 3; round++) {
        CUfunction function = begin();
        CUstream stream;
        CUgraph graph;
        OK(cuStreamCreate(&stream, 0));
        launch(function, NULL, 200, 0);
        launch(function, stream, 100, 0);
        OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        launch(function, stream, 200, 0);
        OK(cuStreamEndCapture(stream, &graph));
        for (int pair = 0; pair < 100; pair++) {
            launch(function, stream, 1, 0);
            launch(function, stream, 2, 1);
        }
        OK(cuDevicePrimaryCtxReset(0));
    }
    printf("%lu %u\n", fakeMarkers(), fakeBrokenOverlaps());
}
