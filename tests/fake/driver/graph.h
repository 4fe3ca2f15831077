// What graph.c, graph_edit.c and timestamp.c share.
#pragma once

#include "driver.h"

typedef struct {
    CUgraphNode from, to;
    CUgraphEdgeData data;
} Edge;

struct CUgraph_st {
    uint32_t id;
    uint32_t lineage; // The id of the graph that it was first copied from, or its own.
    uint32_t length;
    bool is_child;
    CUgraphNode first, last;
    Edge *edges;
    size_t edge_count;

    // The rest is for executable graphs.
    CUcontext context;
    uint32_t context_id;
    unsigned long long flags;
    _Atomic uint64_t busy_until;
    bool may_be_whole;      // It was instantiated while GRAPH_TRACE was on.
    atomic_uint made_in;    // One more than `tools.finalized` then.
    atomic_uint altered_in; // The same, for its last replay under kernel tracing.
};

// graph.c
extern atomic_long live_graphs;
CUgraph graph_new(void);
CUgraphNode graph_append(CUgraph graph, struct CUgraphNode_st node);
void graph_connect(CUgraph graph, Edge edge);
CUgraph graph_copy(CUgraph original);
CUgraphNode graph_find_copy(CUgraph graph, CUgraphNode original, bool in_children);

// timestamp.c
enum { TIMESTAMP_NS = 700 };
bool is_timestamp(const Work *work);
void store_timestamp(const Work *work, uint64_t time);
