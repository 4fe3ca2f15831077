// The one kernel that does something: kerntap's, which stores the GPU's clock in a variable of its module. A copy from
// that variable arrives when its stream gets there.
#include "graph.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>

enum { VARIABLE_BYTES = 1 << 20, MAX_VARIABLES = 256 };

static struct {
    _Atomic(char *) start;
    CUcontext context;
    uint32_t context_id;
} variables[MAX_VARIABLES];
static atomic_uint variable_count;

static bool is_in_variable(uint64_t address, size_t bytes) {
    for (unsigned i = 0; i < variable_count; i++) {
        uint64_t start = (uint64_t)variables[i].start;
        if (!start || address < start || address + bytes > start + VARIABLE_BYTES) continue;
        if (variables[i].context->id != variables[i].context_id) fault("a variable was used after its context had ended");
        return true;
    }
    return false;
}

CUresult cuModuleGetGlobal_v2(CUdeviceptr *address, size_t *bytes, CUmodule module, const char *name) {
    unsigned index = variable_count++;
    if (!module || !name || index >= MAX_VARIABLES) abort();
    variables[index].context = active_context, variables[index].context_id = active_context->id;
    variables[index].start = calloc(1, *bytes = VARIABLE_BYTES);
    *address = (CUdeviceptr)variables[index].start;
    return CUDA_SUCCESS;
}

bool is_timestamp(const Work *work) { return work->name && strcmp(work->name, "kerntap_timestamp") == 0; }

// Its parameter is an address, where another kernel's is a duration.
void store_timestamp(const Work *work, uint64_t time) {
    if (!is_in_variable(work->duration, sizeof time)) fault("a timestamp was stored outside its variable");
    memcpy((void *)work->duration, &time, sizeof time);
}

typedef struct {
    _Atomic uint64_t *to;
    uint64_t time;
    size_t count;
    uint64_t words[];
} Download;

static atomic_int undelivered;

// On a busy machine a copy's thread may be late, though its stream has been synchronized.
void fakeWaitForDownloads(void) {
    while (undelivered) wait_until(read_clock(CLOCK_MONOTONIC) + 100000);
}

static void *deliver(void *argument) {
    Download *download = argument;
    pthread_setname_np(pthread_self(), "fake-gpu");
    wait_until(download->time);
    for (size_t i = 0; i < download->count; i++) download->to[i] = download->words[i];
    free(download);
    undelivered--;
    return NULL;
}

void download_variable(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    if (!is_in_variable(from, bytes) || stream->context->fault) return;
    int saved = errno;
    Download *download = malloc(sizeof *download + bytes);
    *download = (Download){to, end_of_work(stream), bytes / sizeof(uint64_t)};
    memcpy(download->words, (void *)from, bytes);
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    undelivered++;
    if (pthread_create(&thread, NULL, deliver, download) || pthread_detach(thread)) abort();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = saved;
}
