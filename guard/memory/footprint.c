#include "memory/footprint.h"

#include <stdlib.h>

#include "memory/pools.h"

/* Without host memory for this list it stays short, and the pools' own figures make up for it. */
struct spans {
    size_t count, capacity;
    struct span {
        int gpu;
        int64_t start, end;
    } *entries;
};

static void add_span(struct spans *spans, const struct allocation_node *node) {
    int gpu = gpu_of_location(&node->pool.placement.location);
    if (gpu == NO_GPU) return;
    if (spans->count == spans->capacity) {
        size_t capacity = 2 * spans->capacity + 16;
        struct span *larger = realloc(spans->entries, capacity * sizeof *larger);
        if (!larger) return;
        *spans = (struct spans){spans->count, capacity, larger};
    }
    int64_t start = (int64_t)node->address;
    spans->entries[spans->count++] = (struct span){gpu, start, start + round_up(node->size, 1)};
}

void graph_walk(CUgraph graph, void (*visit)(CUgraphNode node, int type, void *data), void *data) {
    size_t count = 0;
    if (real()->cuGraphGetNodes(graph, NULL, &count) != CUDA_SUCCESS || !count) return;
    CUgraphNode *nodes = (CUgraphNode *)calloc(count, sizeof *nodes);
    if (!nodes || real()->cuGraphGetNodes(graph, nodes, &count) != CUDA_SUCCESS) count = 0;
    for (size_t i = 0; i < count; i++) {
        int type;
        CUgraph child;
        if (real()->cuGraphNodeGetType(nodes[i], &type) != CUDA_SUCCESS) continue;
        if (type != CU_GRAPH_NODE_TYPE_GRAPH) visit(nodes[i], type, data);
        else if (real()->cuGraphChildGraphNodeGetGraph(nodes[i], &child) == CUDA_SUCCESS)
            graph_walk(child, visit, data);
    }
    free((void *)nodes);
}

static void collect(CUgraphNode node, int type, void *spans) {
    struct allocation_node allocation;
    if (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC &&
        real()->cuGraphMemAllocNodeGetParams(node, &allocation) == CUDA_SUCCESS)
        add_span(spans, &allocation);
}

static int by_gpu_and_start(const void *a, const void *b) {
    const struct span *left = a, *right = b;
    if (left->gpu != right->gpu) return left->gpu - right->gpu;
    return (left->start > right->start) - (left->start < right->start);
}

/* Nodes that reuse freed memory are given the same addresses, so overlaps count once. */
struct footprint footprint_of(CUgraph graph) {
    struct spans spans = {0};
    struct footprint footprint = {0};
    graph_walk(graph, collect, &spans);
    if (spans.count) qsort(spans.entries, spans.count, sizeof *spans.entries, by_gpu_and_start);
    for (size_t i = 0; i < spans.count;) {
        int gpu = spans.entries[i].gpu;
        int64_t bytes = 0, covered_to = 0;
        for (; i < spans.count && spans.entries[i].gpu == gpu; i++) {
            bytes += max(0, spans.entries[i].end - max(spans.entries[i].start, covered_to));
            covered_to = max(covered_to, spans.entries[i].end);
        }
        footprint.needs[footprint.count++] = (struct need){gpu, round_up(bytes, POOL_STEP)};
        pools_watch_graphs(gpu);
    }
    free(spans.entries);
    return footprint;
}
