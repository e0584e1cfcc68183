/* Graphs with allocation nodes. They take their memory when they are uploaded or launched. */
#include <stdlib.h>

#include "pools.h"
#include "records.h"
#include "spill.h"

enum { NODE_ALLOCATION = 10, INSTANTIATE_AND_UPLOAD = 2 };

static _Atomic bool any_graph_allocates; /* if not, a launch costs nothing */

static int by_address(const void *a, const void *b) {
    CUdeviceptr left = ((const struct allocation_node *)a)->address;
    CUdeviceptr right = ((const struct allocation_node *)b)->address;
    return (left > right) - (left < right);
}

/* Nodes that reuse freed memory are given the same addresses, so overlaps count once. */
static int64_t covered_bytes(struct allocation_node *allocations, size_t count) {
    qsort(allocations, count, sizeof *allocations, by_address);
    int64_t bytes = 0, covered_to = 0;
    for (size_t i = 0; i < count; i++) {
        int64_t start = (int64_t)allocations[i].address;
        int64_t end = start + round_up(allocations[i].size, 1);
        bytes += max(0, end - max(start, covered_to));
        covered_to = max(covered_to, end);
    }
    return bytes;
}

static struct record footprint(CUgraph graph) {
    struct record record = {.space = GRAPHS, .gpu = NO_GPU};
    size_t count = 0, found = 0;
    if (cuda()->cuGraphGetNodes(graph, NULL, &count) != CUDA_SUCCESS || !count) return record;
    CUgraphNode *nodes = calloc(count, sizeof *nodes);
    struct allocation_node *allocations = calloc(count, sizeof *allocations);
    if (nodes && allocations && cuda()->cuGraphGetNodes(graph, nodes, &count) == CUDA_SUCCESS) {
        for (size_t i = 0; i < count; i++) {
            int type = 0;
            cuda()->cuGraphNodeGetType(nodes[i], &type);
            if (type == NODE_ALLOCATION &&
                cuda()->cuGraphMemAllocNodeGetParams(nodes[i], &allocations[found]) == CUDA_SUCCESS)
                record.gpu = (int16_t)gpu_of_placement(&allocations[found++].placement);
        }
        record.bytes = round_up(covered_bytes(allocations, found), POOL_STEP);
    }
    free(nodes);
    free(allocations);
    pools_watch_graphs(record.gpu);
    return record;
}

static CUresult remember(struct record record, const CUgraphExec *executable, CUresult result) {
    if (result != CUDA_SUCCESS || record.gpu == NO_GPU) return result;
    record.key = (uintptr_t)*executable;
    any_graph_allocates = true;
    records_lock();
    records_add(record);
    records_unlock();
    return result;
}

CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, CUgraphNode *bad_node,
                            char *log, size_t size) {
    return remember(footprint(graph), executable,
                    cuda()->cuGraphInstantiate(executable, graph, bad_node, log, size));
}

CUresult cuGraphInstantiate_v2(CUgraphExec *executable, CUgraph graph, CUgraphNode *bad_node,
                               char *log, size_t size) {
    return remember(footprint(graph), executable,
                    cuda()->cuGraphInstantiate_v2(executable, graph, bad_node, log, size));
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                     unsigned long long flags) {
    return remember(footprint(graph), executable,
                    cuda()->cuGraphInstantiateWithFlags(executable, graph, flags));
}

/* `parameters` begins with the flags. */
static CUresult instantiate(__typeof__(&cuGraphInstantiateWithParams) real, CUgraphExec *executable,
                            CUgraph graph, uint64_t *parameters) {
    struct record record = footprint(graph);
    record.references = parameters && *parameters & INSTANTIATE_AND_UPLOAD;
    struct attempt attempt = {
        .gpu = record.references ? record.gpu : NO_GPU, .kind = POOLED, .bytes = record.bytes};
    while (attempt_next(&attempt)) attempt.result = real(executable, graph, parameters);
    return remember(record, executable, attempt.result);
}

CUresult cuGraphInstantiateWithParams(CUgraphExec *executable, CUgraph graph,
                                      uint64_t *parameters) {
    return instantiate(cuda()->cuGraphInstantiateWithParams, executable, graph, parameters);
}

CUresult cuGraphInstantiateWithParams_ptsz(CUgraphExec *executable, CUgraph graph,
                                           uint64_t *parameters) {
    return instantiate(cuda()->cuGraphInstantiateWithParams_ptsz, executable, graph, parameters);
}

static CUresult grow(__typeof__(&cuGraphLaunch) real, CUgraphExec executable, CUstream stream,
                     int gpu, int64_t growth) {
    struct attempt attempt = {.gpu = gpu, .kind = POOLED, .bytes = growth};
    while (attempt_next(&attempt)) attempt.result = real(executable, stream);
    return attempt.result;
}

static CUresult launch(__typeof__(&cuGraphLaunch) real, CUgraphExec executable, CUstream stream) {
    if (!any_graph_allocates) return real(executable, stream);
    records_lock();
    struct record *found = records_find(GRAPHS, (uintptr_t)executable);
    struct record graph = found ? *found : (struct record){.gpu = NO_GPU};
    records_unlock();
    if (graph.gpu < 0) return grow(real, executable, stream, graph.gpu, 0);

    /* A graph that has run keeps its memory, unless the pool was trimmed since. */
    int64_t growth = graph.bytes - (graph.references ? graph_pool_held(graph.gpu) : 0);
    CUresult result = grow(real, executable, stream, graph.gpu, max(0, growth));
    if (result == CUDA_OUT_OF_MEMORY) {
        pools_trim(graph.gpu);
        result = grow(real, executable, stream, graph.gpu, graph.bytes);
    }
    records_lock();
    found = records_find(GRAPHS, (uintptr_t)executable);
    if (found && result == CUDA_SUCCESS) found->references = true;
    records_unlock();
    return result;
}

#define LAUNCHES(name, ...)                                                                        \
    CUresult name(CUgraphExec executable, CUstream stream) {                                       \
        gate_enter();                                                                              \
        CUresult result = launch(cuda()->name, executable, stream);                                \
        gate_leave();                                                                              \
        return result;                                                                             \
    }
WITH_PTSZ(LAUNCHES, cuGraphUpload)
WITH_PTSZ(LAUNCHES, cuGraphLaunch)

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    records_lock();
    struct record *record = records_find(GRAPHS, (uintptr_t)executable);
    if (record) records_remove(record);
    records_unlock();
    return cuda()->cuGraphExecDestroy(executable);
}
