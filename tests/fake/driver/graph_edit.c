// Building, reading, copying and updating graphs. FAKE_CUDA_GRAPH_FAILS names a call that fails.
#include "graph.h"

#include <string.h>

long fakeLiveGraphs(void) { return live_graphs; }

#if FAKE_CUDA_VERSION >= 12030

#define MAY_FAIL()                                                                                 \
    const char *failing = getenv("FAKE_CUDA_GRAPH_FAILS");                                         \
    if (failing && strcmp(failing, __func__) == 0) return CUDA_ERROR_NOT_SUPPORTED

static void destroy(CUgraph graph) {
    for (CUgraphNode node = graph->first, next; node; node = next) {
        next = node->next;
        if (node->child) destroy(node->child);
        explicit_bzero(node, sizeof *node);
        free(node);
    }
    free(graph->edges);
    explicit_bzero(graph, sizeof *graph);
    free(graph);
    live_graphs--;
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
    *graph = graph_new();
    return flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    destroy(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    CUgraph graph = (CUgraph)executable;
    if (graph->context->id != graph->context_id) fault("a graph was destroyed after its context had ended");
    destroy(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroyNode(CUgraphNode node) {
    MAY_FAIL();
    if (!node->work.graph) fault("a node was destroyed twice");
    CUgraph graph = node->owner;
    for (size_t i = graph->edge_count; i--;)
        if (graph->edges[i].from == node || graph->edges[i].to == node) graph->edges[i] = graph->edges[--graph->edge_count];
    graph->last = NULL, graph->length = 0;
    for (CUgraphNode *link = &graph->first; *link;) {
        if (*link == node) {
            *link = node->next;
            continue;
        }
        graph->last = *link, link = &graph->last->next;
        graph->last->work.graph_node = (uint64_t)graph->id << 32 | graph->length++;
    }
    if (node->child) destroy(node->child);
    explicit_bzero(node, sizeof *node);
    free(node);
    return CUDA_SUCCESS;
}

CUresult cuGraphClone(CUgraph *clone, CUgraph graph) {
    MAY_FAIL();
    for (CUgraphNode node = graph->first; node; node = node->next)
        if (node->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC || node->type == CU_GRAPH_NODE_TYPE_CONDITIONAL)
            return CUDA_ERROR_NOT_SUPPORTED;
    *clone = graph_copy(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeFindInClone(CUgraphNode *node, CUgraphNode original, CUgraph clone) {
    MAY_FAIL();
    *node = graph_find_copy(clone, original, false);
    // Nothing promises that the nodes of a child graph are found.
    if (clone->is_child && getenv("FAKE_CUDA_HIDES_CHILD_NODES")) *node = NULL;
    return *node ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuStreamGetCaptureInfo_v3(CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                                   const CUgraphNode **nodes, const CUgraphEdgeData **data, size_t *count) {
    static const CUgraphEdgeData ordinary;
    CUstream stream = stream_resolve(handle, false);
    if (!stream) return CUDA_ERROR_INVALID_CONTEXT;
    *status = stream->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    if (!stream->capture) return CUDA_SUCCESS;
    *graph = stream->capture;
    *id = (*graph)->id, *nodes = &(*graph)->last, *data = &ordinary, *count = (*graph)->last != NULL;
    return CUDA_SUCCESS;
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
    size_t index = 0;
    for (CUgraphNode node = graph->first; node && (!nodes || index < *count); node = node->next, index++)
        if (nodes) nodes[index] = node;
    *count = index;
    return CUDA_SUCCESS;
}

CUresult cuGraphGetEdges_v2(CUgraph graph, CUgraphNode *from, CUgraphNode *to, CUgraphEdgeData *data, size_t *count) {
    if (!from || *count > graph->edge_count) *count = graph->edge_count;
    for (size_t i = 0; from && i < *count; i++)
        from[i] = graph->edges[i].from, to[i] = graph->edges[i].to, data[i] = graph->edges[i].data;
    return CUDA_SUCCESS;
}

static Edge *find_edge(CUgraph graph, Edge wanted) {
    for (size_t i = 0; i < graph->edge_count; i++)
        if (memcmp(&graph->edges[i], &wanted, sizeof wanted) == 0) return &graph->edges[i];
    return NULL;
}

CUresult cuGraphAddDependencies_v2(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                   const CUgraphEdgeData *data, size_t count) {
    for (size_t i = 0; i < count; i++) {
        Edge edge = {from[i], to[i], data ? data[i] : (CUgraphEdgeData){0}};
        if (from[i]->work.graph != graph->id || to[i]->work.graph != graph->id) return CUDA_ERROR_INVALID_VALUE;
        if (find_edge(graph, edge)) return CUDA_ERROR_INVALID_VALUE;
        graph_connect(graph, edge);
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphRemoveDependencies_v2(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                      const CUgraphEdgeData *data, size_t count) {
    MAY_FAIL();
    for (size_t i = 0; i < count; i++) {
        Edge *edge = find_edge(graph, (Edge){from[i], to[i], data ? data[i] : (CUgraphEdgeData){0}});
        if (!edge) return CUDA_ERROR_INVALID_VALUE;
        *edge = graph->edges[--graph->edge_count];
    }
    return CUDA_SUCCESS;
}

#define DEPENDENCIES CUgraphNode *out, CUgraph graph, const CUgraphNode *after, size_t count

static CUresult add(DEPENDENCIES, struct CUgraphNode_st node) {
    *out = graph_append(graph, node);
    for (size_t i = 0; i < count; i++)
        if (cuGraphAddDependencies_v2(graph, &after[i], out, NULL, 1)) return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}

// Keeps the node's ids.
static CUresult set_work(CUgraphNode node, CUgraphNodeType type, Work work) {
    if (!node || node->type != type) return CUDA_ERROR_INVALID_VALUE;
    work.graph = node->work.graph, work.graph_node = node->work.graph_node;
    node->work = work;
    return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeSetParams_v2(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *new) {
    Work work = {
        .kind = WORK_KERNEL,
        .function = new->func,
        .name = kernel_name(new->func),
        .duration = *(uint64_t *)new->kernelParams[0],
        .grid = {new->gridDimX, new->gridDimY, new->gridDimZ},
        .block = {new->blockDimX, new->blockDimY, new->blockDimZ},
        .shared_bytes = new->sharedMemBytes,
    };
    return work.name ? set_work(node, CU_GRAPH_NODE_TYPE_KERNEL, work) : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuGraphMemsetNodeSetParams(CUgraphNode node, const CUDA_MEMSET_NODE_PARAMS *new) {
    uint64_t bytes = new->width * new->height * new->elementSize;
    return set_work(node, CU_GRAPH_NODE_TYPE_MEMSET, (Work){.kind = WORK_MEMSET, .bytes = bytes, .duration = bytes});
}

CUresult cuGraphMemcpyNodeSetParams(CUgraphNode node, const CUDA_MEMCPY3D *new) {
    Work work = {.kind = WORK_COPY, .bytes = new->WidthInBytes, .duration = new->WidthInBytes};
    work.direction = new->srcMemoryType == CU_MEMORYTYPE_HOST   ? CUPTI_ACTIVITY_MEMCPY_KIND_HTOD
                     : new->dstMemoryType == CU_MEMORYTYPE_HOST ? CUPTI_ACTIVITY_MEMCPY_KIND_DTOH
                                                                : CUPTI_ACTIVITY_MEMCPY_KIND_DTOD;
    return set_work(node, CU_GRAPH_NODE_TYPE_MEMCPY, work);
}

CUresult cuGraphNodeSetParams(CUgraphNode node, CUgraphNodeParams *new) {
    CUDA_KERNEL_NODE_PARAMS kernel;
    memcpy(&kernel, &new->kernel, sizeof kernel);
    return new->type == CU_GRAPH_NODE_TYPE_KERNEL ? cuGraphKernelNodeSetParams_v2(node, &kernel) : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuGraphAddKernelNode_v2(DEPENDENCIES, const CUDA_KERNEL_NODE_PARAMS *parameters) {
    CUresult result = add(out, graph, after, count, (struct CUgraphNode_st){.type = CU_GRAPH_NODE_TYPE_KERNEL});
    return result ? result : cuGraphKernelNodeSetParams_v2(*out, parameters);
}

CUresult cuGraphAddChildGraphNode(DEPENDENCIES, CUgraph child) {
    return add(out, graph, after, count, (struct CUgraphNode_st){.type = CU_GRAPH_NODE_TYPE_GRAPH, .child = graph_copy(child)});
}

// A node of any other type, which does nothing.
CUresult cuGraphAddNode_v2(CUgraphNode *out, CUgraph graph, const CUgraphNode *after, const CUgraphEdgeData *data,
                           size_t count, CUgraphNodeParams *parameters) {
    return data ? CUDA_ERROR_NOT_SUPPORTED : add(out, graph, after, count, (struct CUgraphNode_st){.type = parameters->type});
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) {
    if (!node->work.graph) fault("a node was read after its graph was destroyed");
    *type = node->type;
    return CUDA_SUCCESS;
}

CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph *graph) {
    *graph = node->child;
    return *graph ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGraphKernelNodeGetParams_v2(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS *out) {
    const Work *work = &node->work;
    *out = (CUDA_KERNEL_NODE_PARAMS){
        .func = work->function,
        .gridDimX = work->grid[0], .gridDimY = work->grid[1], .gridDimZ = work->grid[2],
        .blockDimX = work->block[0], .blockDimY = work->block[1], .blockDimZ = work->block[2],
        .sharedMemBytes = work->shared_bytes,
    };
    return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode node, CUkernelNodeAttrID id, const CUkernelNodeAttrValue *value) {
    if (id != CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE) return CUDA_ERROR_INVALID_VALUE;
    node->is_device_updatable = value->deviceUpdatableKernelNode.deviceUpdatable;
    return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeGetAttribute(CUgraphNode node, CUkernelNodeAttrID id, CUkernelNodeAttrValue *value) {
    if (id != CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE) return CUDA_ERROR_INVALID_VALUE;
    *value = (CUkernelNodeAttrValue){.deviceUpdatableKernelNode.deviceUpdatable = node->is_device_updatable};
    return CUDA_SUCCESS;
}

CUresult cuGraphMemsetNodeGetParams(CUgraphNode node, CUDA_MEMSET_NODE_PARAMS *out) {
    *out = (CUDA_MEMSET_NODE_PARAMS){.elementSize = 1, .width = node->work.bytes, .height = 1};
    return CUDA_SUCCESS;
}

CUresult cuGraphMemcpyNodeGetParams(CUgraphNode node, CUDA_MEMCPY3D *out) {
    CUpti_ActivityMemcpyKind direction = node->work.direction;
    *out = (CUDA_MEMCPY3D){
        .srcMemoryType = direction == CUPTI_ACTIVITY_MEMCPY_KIND_HTOD ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE,
        .dstMemoryType = direction == CUPTI_ACTIVITY_MEMCPY_KIND_DTOH ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE,
        .WidthInBytes = node->work.bytes, .Height = 1, .Depth = 1,
    };
    return CUDA_SUCCESS;
}

CUresult cuGraphExecGetFlags(CUgraphExec executable, cuuint64_t *flags) {
    *flags = ((CUgraph)executable)->flags;
    return CUDA_SUCCESS;
}

static CUgraphNode in(CUgraphExec executable, CUgraphNode node) { return graph_find_copy((CUgraph)executable, node, true); }

CUresult cuGraphExecKernelNodeSetParams_v2(CUgraphExec executable, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *new) {
    return cuGraphKernelNodeSetParams_v2(in(executable, node), new);
}

CUresult cuGraphExecMemsetNodeSetParams(CUgraphExec executable, CUgraphNode node, const CUDA_MEMSET_NODE_PARAMS *new,
                                        CUcontext context) {
    return context ? cuGraphMemsetNodeSetParams(in(executable, node), new) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGraphExecMemcpyNodeSetParams(CUgraphExec executable, CUgraphNode node, const CUDA_MEMCPY3D *new,
                                        CUcontext context) {
    return context ? cuGraphMemcpyNodeSetParams(in(executable, node), new) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGraphExecNodeSetParams(CUgraphExec executable, CUgraphNode node, CUgraphNodeParams *new) {
    return cuGraphNodeSetParams(in(executable, node), new);
}

CUresult cuGraphNodeSetEnabled(CUgraphExec executable, CUgraphNode node, unsigned is_enabled) {
    if (!in(executable, node)) return CUDA_ERROR_INVALID_VALUE;
    in(executable, node)->is_disabled = !is_enabled;
    return CUDA_SUCCESS;
}

// Nodes are paired in the order in which they were added. Disabled ones stay so.
static CUresult update(CUgraph graph, CUgraph source) {
    if (graph->length != source->length || graph->edge_count != source->edge_count)
        return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
    for (CUgraphNode node = graph->first, new = source->first; node; node = node->next, new = new->next)
        if (set_work(node, new->type, new->work) || (node->child && update(node->child, new->child)))
            return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecUpdate_v2(CUgraphExec executable, CUgraph source, CUgraphExecUpdateResultInfo *info) {
    CUresult result = update((CUgraph)executable, source);
    info->result = result ? CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED : CU_GRAPH_EXEC_UPDATE_SUCCESS;
    return result;
}

CUresult cuGraphExecChildGraphNodeSetParams(CUgraphExec executable, CUgraphNode node, CUgraph child) {
    return in(executable, node) ? update(in(executable, node)->child, child) : CUDA_ERROR_INVALID_VALUE;
}

#endif
