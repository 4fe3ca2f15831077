// Stream capture and graph replay. A graph's nodes are replayed one at a time on one stream.
#include "graph.h"

static atomic_uint replayers;
static _Thread_local unsigned replayed_in;

bool replayed_by_another_thread(void) {
    return atomic_exchange(&replayers, 0) > (replayed_in == tools.finalized + 1);
}

static atomic_int captures;
static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

void forbid_during_capture(void) {
    if (captures > 0 && thread_mode != CU_STREAM_CAPTURE_MODE_RELAXED) fault("a call spoilt the program's capture");
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    ENTER(cuThreadExchangeStreamCaptureMode, mode);
    CUstreamCaptureMode before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return LEAVE(CUDA_SUCCESS);
}

atomic_long live_graphs;

CUgraph graph_new(void) {
    static atomic_uint last_id;
    CUgraph graph = calloc(1, sizeof *graph);
    graph->lineage = graph->id = ++last_id;
    live_graphs++;
    return graph;
}

CUgraphNode graph_append(CUgraph graph, struct CUgraphNode_st contents) {
    CUgraphNode node = malloc(sizeof *node);
    *node = contents;
    node->next = NULL;
    node->owner = graph;
    node->work.graph = graph->id;
    node->work.graph_node = (uint64_t)graph->id << 32 | graph->length++;
    *(graph->last ? &graph->last->next : &graph->first) = node;
    return graph->last = node;
}

void graph_connect(CUgraph graph, Edge edge) {
    graph->edges = realloc(graph->edges, ++graph->edge_count * sizeof edge);
    graph->edges[graph->edge_count - 1] = edge;
}

static uint32_t place_of(CUgraphNode node) { return (uint32_t)node->work.graph_node; }

static void announce_node(CUpti_CallbackIdResource id, CUpti_GraphData data) {
    data.nodeType = data.node->type;
    announce(id, active_context, &data);
}

CUresult graph_add(CUgraph graph, Work work) {
    static const CUgraphNodeType types[] = {
        [WORK_KERNEL] = CU_GRAPH_NODE_TYPE_KERNEL,
        [WORK_COPY] = CU_GRAPH_NODE_TYPE_MEMCPY,
        [WORK_PEER_COPY] = CU_GRAPH_NODE_TYPE_MEMCPY,
        [WORK_MEMSET] = CU_GRAPH_NODE_TYPE_MEMSET,
    };
    CUgraphNode last = graph->last, node = graph_append(graph, (struct CUgraphNode_st){.work = work, .type = types[work.kind]});
    if (last) graph_connect(graph, (Edge){.from = last, .to = node});
    announce_node(CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, (CUpti_GraphData){.graph = graph, .node = node});
    return CUDA_SUCCESS;
}

CUgraph graph_copy(CUgraph original) {
    if (!original->id) fault("a graph was copied after it was destroyed");
    CUgraph graph = graph_new();
    graph->lineage = original->lineage;
    CUgraphNode copies[original->length + 1];
    for (CUgraphNode node = original->first; node; node = node->next) {
        CUgraphNode copy = copies[place_of(node)] = graph_append(graph, *node);
        copy->original = node;
        if (node->child) copy->child = graph_copy(node->child), copy->child->is_child = true;
        announce_node(CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED,
                      (CUpti_GraphData){.graph = graph, .originalGraph = original, .node = copy, .originalNode = node});
    }
    for (size_t i = 0; i < original->edge_count; i++) {
        Edge edge = original->edges[i];
        graph_connect(graph, (Edge){copies[place_of(edge.from)], copies[place_of(edge.to)], edge.data});
    }
    return graph;
}

CUgraphNode graph_find_copy(CUgraph graph, CUgraphNode original, bool in_children) {
    for (CUgraphNode node = graph->first, found; node; node = node->next) {
        if (node->original == original) return node;
        if (in_children && node->child && (found = graph_find_copy(node->child, original, true))) return found;
    }
    return NULL;
}

// An executable graph is a copy, and activity records carry the ids of the copy's nodes.
static CUgraph instantiate(CUgraph original, unsigned long long flags) {
    tools.has_graphs = true;
    CUgraph graph = graph_copy(original);
    graph->context = active_context;
    graph->context_id = active_context ? active_context->id : 0;
    graph->flags = flags;
    graph->may_be_whole = tools.whole_graphs;
    graph->made_in = tools.finalized + 1;
    return graph;
}

// The digest stands for a program's results: it sums what each node ran, after which others, and with which flags.
// An overlap is a replay that starts before the last one of the same graph, or of a copy of it, has ended.
static _Atomic uint64_t digest, overlaps, instrumented_replays;
uint64_t fakeGraphDigest(void) { return digest; }
uint64_t fakeGraphOverlaps(void) { return overlaps; }
uint64_t fakeInstrumentedReplays(void) { return instrumented_replays; }

typedef struct {
    CUstream stream;
    bool per_thread, has_timestamps;
    uint64_t flags, clock;
    CUresult result;
} Replay;

static uint64_t mix(uint64_t value, uint64_t more) { return (value ^ more ^ value >> 29) * 0x9e3779b97f4a7c15; }

static uint64_t run_graph(Replay *replay, CUgraph graph, uint64_t input);

// Returns the node's result, given the sum of the results that it depends on.
static uint64_t run_node(Replay *replay, CUgraphNode node, uint64_t input) {
    if (node->child) return run_graph(replay, node->child, input);
    if (node->is_disabled || node->type > CU_GRAPH_NODE_TYPE_MEMSET) return input;
    Work work = node->work;
    if (is_timestamp(&work)) {
        store_timestamp(&work, replay->clock);
        work.duration = TIMESTAMP_NS;
        replay->has_timestamps = true;
    } else {
        input = mix(mix(mix(input, work.duration), work.grid[0]), replay->flags);
        for (const char *letter = work.name; letter && *letter; letter++) input = mix(input, *letter);
        digest += input;
    }
    replay->clock += work.duration;
    if (replay->result == CUDA_SUCCESS) replay->result = submit(replay->stream, replay->per_thread, work);
    return input;
}

// Each node runs as soon as the last that it depends on has, so that a chain is never interrupted.
static uint64_t run_graph(Replay *replay, CUgraph graph, uint64_t input) {
    struct {
        uint64_t input;
        size_t waiting, first_edge; // Edges are counted from one.
    } *states = calloc(graph->length + 1, sizeof *states);
    size_t *next_edges = calloc(graph->edge_count + 1, sizeof *next_edges), ready_count = 0, ran = 0;
    CUgraphNode *ready = calloc(graph->length + 1, sizeof *ready);
    for (size_t i = 1; i <= graph->edge_count; i++) {
        Edge edge = graph->edges[i - 1];
        states[place_of(edge.to)].waiting++;
        next_edges[i] = states[place_of(edge.from)].first_edge;
        states[place_of(edge.from)].first_edge = i;
    }
    for (CUgraphNode node = graph->first; node; node = node->next)
        if (!states[place_of(node)].waiting) states[place_of(node)].input = input, ready[ready_count++] = node;
    uint64_t output = 0;
    for (; ready_count; ran++) {
        CUgraphNode node = ready[--ready_count];
        uint64_t result = run_node(replay, node, states[place_of(node)].input);
        if (!states[place_of(node)].first_edge) output += result;
        for (size_t i = states[place_of(node)].first_edge; i; i = next_edges[i]) {
            CUgraphNode next = graph->edges[i - 1].to;
            states[place_of(next)].input += result;
            if (--states[place_of(next)].waiting == 0) ready[ready_count++] = next;
        }
    }
    if (ran != graph->length) fault("a graph has a cycle");
    free(states), free(next_edges), free(ready);
    return output;
}

// The launches of one executable graph follow each other, on whichever streams they are.
static CUresult run_in_order(CUgraph graph, CUstream handle, bool per_thread) {
    static _Atomic uint64_t lineages_busy_until[1024];
    CUstream stream = stream_resolve(handle, per_thread);
    if (!stream) return CUDA_ERROR_INVALID_CONTEXT;
    if (graph->context && graph->context->id != graph->context_id) fault("a graph ran after its context had ended");
    uint64_t start = end_of_work(stream), now = read_clock(CLOCK_MONOTONIC);
    if (graph->busy_until > start && graph->busy_until > now) {
        start = occupy(stream, 0);
        if (graph->busy_until > start) occupy(stream, graph->busy_until - start);
        start = end_of_work(stream);
    }
    if (start < now) start = now;
    _Atomic uint64_t *lineage_busy_until = &lineages_busy_until[graph->lineage % 1024];
    if (start < *lineage_busy_until) overlaps++;
    Replay replay = {.stream = handle, .per_thread = per_thread, .flags = graph->flags, .clock = start};
    run_graph(&replay, graph, 0);
    instrumented_replays += replay.has_timestamps;
    *lineage_busy_until = graph->busy_until = end_of_work(stream);
    return replay.result;
}

CUresult graph_replay(CUgraphExec executable, CUstream stream, bool per_thread) {
    CUgraph graph = (CUgraph)executable;
    if (!graph) return CUDA_ERROR_INVALID_VALUE;
    // These orders kill a real context.
    unsigned era = tools.finalized + 1;
    if (tools.whole_graphs && !graph->may_be_whole) fault("GRAPH_TRACE was enabled after a graph was instantiated");
    if (graph->may_be_whole && graph->made_in != era) fault("a graph made under GRAPH_TRACE ran after cuptiFinalize");
    if (tools.traces_kernels && replayed_in != era) replayed_in = era, replayers++;
    if (tools.traces_kernels) graph->altered_in = era;
    else if (graph->altered_in == era) tools.finalizing_kills = true;

    if (tools.whole_graphs) {
        Work whole = {.kind = WORK_GRAPH, .graph = graph->id};
        for (CUgraphNode node = graph->first; node; node = node->next) whole.duration += node->work.duration;
        return submit(stream, per_thread, whole);
    }
    return run_in_order(graph, stream, per_thread);
}

CUresult cuStreamBeginCapture_v2(CUstream handle, CUstreamCaptureMode mode) {
    ENTER(cuStreamBeginCapture_v2, handle, mode);
    CUstream stream = stream_resolve(handle, false);
    if (!stream) return LEAVE(CUDA_ERROR_INVALID_CONTEXT);
    if (stream == active_context->default_stream) return LEAVE(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    captures++;
    stream->capture = graph_new();
    return LEAVE(CUDA_SUCCESS);
}

// From CUDA 13.3, and so in none of the headers.
CUresult cuStreamBeginRecaptureToGraph(CUstream stream, CUstreamCaptureMode mode, CUgraph graph, void *callback,
                                       void *data) {
    (void)graph, (void)callback, (void)data;
    return cuStreamBeginCapture_v2(stream, mode);
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *graph) {
    ENTER(cuStreamEndCapture, handle, graph);
    CUstream stream = stream_resolve(handle, false);
    if (!stream || !stream->capture) return LEAVE(CUDA_ERROR_ILLEGAL_STATE);
    *graph = stream->capture;
    stream->capture = NULL;
    captures--;
    return LEAVE(CUDA_SUCCESS);
}

static CUresult is_capturing(CUstream stream, CUstreamCaptureStatus *capturing) {
    if (!stream) return CUDA_ERROR_INVALID_CONTEXT;
    if (knob("FAKE_CUDA_LOCK_IS_HELD", 0)) wait_until(UINT64_MAX / 2);
    *capturing = stream->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    return sticky_error(stream->context);
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *capturing) {
    ENTER(cuStreamIsCapturing, stream, capturing);
    return LEAVE(is_capturing(stream_resolve(stream, false), capturing));
}

CUresult cuStreamIsCapturing_ptsz(CUstream stream, CUstreamCaptureStatus *capturing) {
    ENTER(cuStreamIsCapturing_ptsz, stream, capturing);
    return LEAVE(is_capturing(stream_resolve(stream, true), capturing));
}

// Every imitated release offers this form, though the real one came with CUDA 11.4.
CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
    ENTER(cuGraphInstantiateWithFlags, executable, graph, flags);
    if (!graph) return LEAVE(CUDA_ERROR_INVALID_VALUE);
    *executable = (CUgraphExec)instantiate(graph, flags);
    return LEAVE(CUDA_SUCCESS);
}
