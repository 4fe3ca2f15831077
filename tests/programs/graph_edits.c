// graph_edits CASE: builds a graph, and replays it while changing it. Prints the fake's digest of all that ran, the number
// of replays that overlapped, the graphs that are left, and the number of replays that had timestamps.
#include "linked_driver.h"

#include <pthread.h>
#include <stdint.h>
#include <string.h>

uint64_t fakeGraphDigest(void), fakeGraphOverlaps(void), fakeInstrumentedReplays(void);
long fakeLiveGraphs(void);
void fakeWaitForDownloads(void);

enum { ROUNDS = 6, REPLAYS = 20 };

static CUcontext context;
static CUstream streams[2];
static CUfunction first, second, third, other;

static void set_up(void) {
    CUmodule module;
    context = open_device(0);
    first = load_function("first", &module), second = load_function("second", &module);
    third = load_function("third", &module), other = load_function("other", &module);
    OK(cuStreamCreate(&streams[0], 0));
    OK(cuStreamCreate(&streams[1], 0));
}

#define KERNEL(function, ns)                                                                       \
    (CUDA_KERNEL_NODE_PARAMS){function, 1, 1, 1, 1, 1, 1, 0, (void *[]){&(uint64_t){ns}}, NULL, NULL, NULL}

static CUgraphNode add(CUgraph graph, CUfunction function, uint64_t ns, const CUgraphNode *after, size_t count) {
    CUgraphNode node;
    OK(cuGraphAddKernelNode(&node, graph, after, count, &KERNEL(function, ns)));
    return node;
}

// `first` takes 10 µs, `middle` 20 µs and `third` 30 µs.
static CUgraph chain(CUfunction middle, CUgraphNode nodes[3]) {
    CUgraph graph;
    OK(cuGraphCreate(&graph, 0));
    nodes[0] = add(graph, first, 10000, NULL, 0);
    nodes[1] = add(graph, middle, 20000, &nodes[0], 1);
    nodes[2] = add(graph, third, 30000, &nodes[1], 1);
    return graph;
}

static CUgraphExec instantiate(CUgraph graph, unsigned long long flags) {
    CUgraphExec executable;
    OK(cuGraphInstantiate(&executable, graph, flags));
    return executable;
}

static void replay(CUgraphExec executable) {
    for (int i = 0; i < REPLAYS; i++) {
        OK(cuGraphLaunch(executable, streams[0]));
        OK(cuStreamSynchronize(streams[0]));
        fakeWaitForDownloads();
    }
}

static void update(CUgraphExec executable, CUgraph graph, CUresult expected) {
    CHECK(cuGraphExecUpdate(executable, graph, &(CUgraphExecUpdateResultInfo){0}) == expected);
    OK(cuGraphDestroy(graph));
}

// Shapes the graph before it is instantiated.
static void extend(const char *name, CUgraph graph, CUgraphNode nodes[4]) {
    CUgraphNode unused[3];
    CUmodule module;
    static const struct {
        const char *name;
        CUgraphNodeType type;
    } types[] = {
        {"host", CU_GRAPH_NODE_TYPE_HOST},
        {"allocation", CU_GRAPH_NODE_TYPE_MEM_ALLOC},
        {"event", CU_GRAPH_NODE_TYPE_EVENT_RECORD},
        {"conditional", CU_GRAPH_NODE_TYPE_CONDITIONAL},
        {"future-node", 99},
        {"branches", CU_GRAPH_NODE_TYPE_EMPTY},
        {"memset", CU_GRAPH_NODE_TYPE_MEMSET},
        {"copy", CU_GRAPH_NODE_TYPE_MEMCPY},
    };
    for (size_t i = 0; i < sizeof types / sizeof *types; i++)
        if (is(name, types[i].name))
            OK(cuGraphAddNode(&nodes[3], graph, &nodes[2], NULL, 1, &(CUgraphNodeParams){.type = types[i].type}));
    if (is(name, "memset")) OK(cuGraphMemsetNodeSetParams(nodes[3], &(CUDA_MEMSET_NODE_PARAMS){0, 0, 0, 4, 1000, 1}));
    if (is(name, "copy")) OK(cuGraphMemcpyNodeSetParams(nodes[3], &(CUDA_MEMCPY3D){.WidthInBytes = 4000}));
    if (is(name, "branches") || is(name, "update-branches")) {
        CUgraphNode joined[] = {add(graph, other, 20000, &nodes[0], 1), add(graph, other, 20000, NULL, 0), nodes[2]};
        add(graph, first, 10000, joined, 3);
    }
    if (strncmp(name, "child", 5) == 0) {
        CUgraph child = chain(other, unused);
        add(child, second, 20000, NULL, 0);
        OK(cuGraphAddChildGraphNode(&nodes[3], graph, &nodes[1], 1, child));
        add(graph, third, 30000, &nodes[3], 1);
        OK(cuGraphDestroy(child));
    }
    if (is(name, "programmatic") || is(name, "launch-order")) {
        CUgraphEdgeData data = is(name, "programmatic") ? (CUgraphEdgeData){.from_port = 1, .type = 1} : (CUgraphEdgeData){.from_port = 2};
        OK(cuGraphRemoveDependencies(graph, &nodes[0], &nodes[1], NULL, 1));
        OK(cuGraphAddDependencies(graph, &nodes[0], &nodes[1], &data, 1));
    }
    if (is(name, "collective")) add(graph, load_function("ncclDevKernel_AllReduce_Sum_f32_RING_LL", &module), 5000, &nodes[2], 1);
    if (is(name, "device-updatable")) {
        CUkernelNodeAttrValue value = {.deviceUpdatableKernelNode.deviceUpdatable = 1};
        OK(cuGraphKernelNodeSetAttribute(nodes[1], CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE, &value));
    }
}

// Changes the executable graph between two rounds of replays.
static void change(const char *name, int round, CUgraphExec executable, CUgraph graph, CUgraphNode nodes[4]) {
    CUfunction middle = round % 2 ? second : other;
    CUgraphNode new_nodes[4];
    if (is(name, "parameters")) OK(cuGraphExecKernelNodeSetParams(executable, nodes[1], &KERNEL(middle, 20000)));
    if (is(name, "arguments")) OK(cuGraphExecKernelNodeSetParams(executable, nodes[1], &KERNEL(second, 20001 + round)));
    if (is(name, "any-parameters")) {
        CUgraphNodeParams new = {.type = CU_GRAPH_NODE_TYPE_KERNEL};
        uint64_t ns = 20000;
        new.kernel = (CUDA_KERNEL_NODE_PARAMS_v3){middle, 1, 1, 1, 1, 1, 1, 0, (void *[]){&ns}, NULL, NULL, NULL};
        OK(cuGraphExecNodeSetParams(executable, nodes[1], &new));
    }
    if (is(name, "memset"))
        OK(cuGraphExecMemsetNodeSetParams(executable, nodes[3], &(CUDA_MEMSET_NODE_PARAMS){0, 0, 0, 4, 2000 + round, 1}, context));
    if (is(name, "copy"))
        OK(cuGraphExecMemcpyNodeSetParams(executable, nodes[3], &(CUDA_MEMCPY3D){.WidthInBytes = 8000 + round}, context));
    if (is(name, "source")) OK(cuGraphKernelNodeSetParams(nodes[1], &KERNEL(other, 90000)));
    if (is(name, "enabled") || is(name, "update")) OK(cuGraphNodeSetEnabled(executable, nodes[2], round % 3));
    if (is(name, "update") || is(name, "update-branches")) {
        CUgraph new = chain(middle, new_nodes);
        extend(name, new, new_nodes);
        update(executable, new, CUDA_SUCCESS);
    }
    if (is(name, "failed-update")) {
        CUgraph new = chain(other, new_nodes);
        extend("branches", new, new_nodes);
        update(executable, new, CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
    }
    if (is(name, "child-disabled")) {
        OK(cuGraphChildGraphNodeGetGraph(nodes[3], &graph));
        OK(cuGraphGetNodes(graph, new_nodes, &(size_t){4}));
        OK(cuGraphNodeSetEnabled(executable, new_nodes[1], 0));
    }
    // As XLA does, this sets the graph's own kernels too.
    if (is(name, "child-update")) OK(cuGraphExecKernelNodeSetParams(executable, nodes[2], &KERNEL(third, 30001 + round)));
    if (is(name, "child-update") || is(name, "child-disabled")) {
        CUgraph child = chain(middle, new_nodes);
        add(child, third, 30000, NULL, 0);
        OK(cuGraphExecChildGraphNodeSetParams(executable, nodes[3], child));
        OK(cuGraphDestroy(child));
    }
    if (is(name, "child-node")) {
        OK(cuGraphChildGraphNodeGetGraph(nodes[3], &graph));
        OK(cuGraphGetNodes(graph, new_nodes, &(size_t){4}));
        OK(cuGraphExecKernelNodeSetParams(executable, new_nodes[1], &KERNEL(middle, 20000)));
    }
}

static void run(const char *name) {
    CUgraphNode nodes[4];
    CUgraph graph = chain(second, nodes);
    extend(name, graph, nodes);
    unsigned long long flags = is(name, "device-launch") ? CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH : 0;
    CUgraphExec executable = instantiate(graph, is(name, "priorities") ? CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY : flags);
    for (int round = 0; round < ROUNDS; round++) {
        replay(executable);
        change(name, round, executable, graph, nodes);
    }
    OK(cuGraphDestroy(graph));
    OK(cuGraphExecDestroy(executable));
}

// The source is destroyed at once, and each graph gets the addresses of the one before.
static void replay_new_graph(int round, int is_destroyed) {
    CUgraphNode nodes[3];
    CUgraph graph = chain(round % 2 ? second : other, nodes);
    CUgraphExec executable = instantiate(graph, 0);
    OK(cuGraphDestroy(graph));
    replay(executable);
    if (is_destroyed) OK(cuGraphExecDestroy(executable));
}

static void *in_thread(void *name) {
    OK(cuCtxSetCurrent(context));
    run(name);
    return NULL;
}

// Only CUDA orders these launches, each of which is still running when the next is made.
static void alternate_streams(void) {
    CUgraphNode nodes[3];
    CUgraph graph = chain(second, nodes);
    add(graph, other, 3000000, &nodes[2], 1);
    CUgraphExec executable = instantiate(graph, 0);
    for (int i = 0; i < 120; i++) {
        OK(cuGraphLaunch(executable, streams[i % 2]));
        if (i % 5 == 4) OK(cuCtxSynchronize());
    }
    OK(cuGraphExecDestroy(executable));
    OK(cuGraphDestroy(graph));
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    const char *name = arguments[1];
    set_up();
    if (is(name, "streams")) {
        alternate_streams();
    } else if (is(name, "reuse") || is(name, "reset")) {
        for (int round = 0; round < ROUNDS; round++) {
            replay_new_graph(round, is(name, "reuse"));
            if (!is(name, "reset")) continue;
            OK(cuDevicePrimaryCtxReset(0));
            set_up();
        }
    } else if (is(name, "threads")) {
        char *names[] = {"parameters", "update", "branches", "child"};
        pthread_t threads[4];
        for (int i = 0; i < 4; i++) OK(pthread_create(&threads[i], NULL, in_thread, names[i]));
        for (int i = 0; i < 4; i++) OK(pthread_join(threads[i], NULL));
    } else {
        run(name);
    }
    OK(cuCtxSynchronize());
    long left = is(name, "reset") ? 0 : fakeLiveGraphs();
    printf("%lx %lu %ld %lu\n", fakeGraphDigest(), fakeGraphOverlaps(), left, fakeInstrumentedReplays());
}
