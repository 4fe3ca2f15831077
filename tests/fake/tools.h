// The private interface through which the fake CUPTI and runtime reach into the fake driver.
// It stands in for the real driver's undocumented export tables.
#pragma once

#include <cupti.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { CALLBACK_IDS = 2048 };

typedef enum { WORK_KERNEL, WORK_COPY, WORK_PEER_COPY, WORK_MEMSET, WORK_GRAPH } WorkKind;

// One piece of GPU work. Times are on CLOCK_MONOTONIC.
typedef struct {
    WorkKind kind;
    uint64_t duration, queued, start, end;
    uint32_t device, context, stream, correlation, graph;
    uint64_t graph_node;

    CUfunction function;
    const char *name; // Lives as long as the process.
    unsigned grid[3], block[3], shared_bytes;

    uint64_t bytes;
    CUpti_ActivityMemcpyKind direction;
    bool is_pinned; // Its host memory.
    uint32_t peer_device;
} Work;

struct CUgraphNode_st {
    Work work;
    CUgraphNode next;
    CUgraphNodeType type;
    CUgraphNode original; // The node that it is a copy of, which may be gone.
    CUgraph owner, child;
    bool is_disabled, is_device_updatable;
};

// One API call in progress, on its caller's stack.
typedef struct {
    CUpti_CallbackDomain domain;
    CUpti_CallbackId id;
    const char *function;
    const void *params;
    const char *symbol;
    uint64_t subscriber_data;
} Call;

typedef struct {
    // Set by the driver.
    void (*enter)(Call *call);
    int (*leave)(Call *call, int result);
    bool (*in_exit_callback)(void);
    bool (*replayed_by_another_thread)(void); // A graph, under kernel tracing, since the last finalization.
    bool (*inherited)(void); // Whether this process was forked from one that had called cuInit.

    // Set by CUPTI.
    _Atomic(CUpti_CallbackFunc) subscriber;
    void *userdata;
    atomic_bool enabled[CUPTI_CB_DOMAIN_SIZE][CALLBACK_IDS];
    _Atomic(void (*)(const Work *)) on_work;
    atomic_bool whole_graphs;    // GRAPH_TRACE is on: a replay is one piece of work.
    atomic_bool traces_kernels;  // A graph that is replayed now is altered by CUPTI.
    atomic_uint finalized;       // How often CUPTI has been taken out of the driver.
    atomic_bool has_graphs;      // One has been instantiated.
    atomic_bool finalizing_kills; // An altered graph has been replayed since the activities were disabled.
} Tools;

Tools *fakeDriverTools(void);

static inline uint64_t read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

// Stands for what crashes the real driver, or silently harms the program.
static inline void fault(const char *what) {
    fprintf(stderr, "fake CUDA: %s\n", what);
    abort();
}

static inline long knob(const char *name, long otherwise) {
    const char *value = getenv(name);
    return value ? atol(value) : otherwise;
}
