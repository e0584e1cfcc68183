#include "heat/replays.h"

#include <stdlib.h>

#include "accounting/records.h"
#include "gate/gate.h"
#include "heat/marks.h"
#include "memory/footprint.h"

/* The driver lets only one thread at a time use an executable graph. */
struct pages {
    _Atomic uint32_t marked_at;
    size_t count, capacity;
    struct run {
        uint32_t first, count;
    } *runs;
};

static int in_order(const void *a, const void *b) {
    const struct run *left = a, *right = b;
    return (left->first > right->first) - (left->first < right->first);
}

static void join_runs(struct pages *pages) {
    if (!pages->count) return;
    qsort(pages->runs, pages->count, sizeof *pages->runs, in_order);
    struct run *kept = pages->runs;
    for (struct run *run = kept + 1; run < pages->runs + pages->count; run++)
        if (run->first > kept->first + kept->count) *++kept = *run;
        else kept->count = max(kept->count, run->first + run->count - kept->first);
    pages->count = kept + 1 - pages->runs;
}

static void add(void *data, uint64_t address, uint64_t size) {
    struct pages *pages = data;
    if (pages->count == pages->capacity) {
        join_runs(pages);
        size_t capacity = 2 * pages->count + 16;
        struct run *runs = realloc(pages->runs, capacity * sizeof *runs);
        if (!runs) return;
        *pages = (struct pages){0, pages->count, capacity, runs};
    }
    pages->runs[pages->count++] =
        (struct run){address / PAGE, round_up(address % PAGE + size, PAGE) / PAGE};
}

static void add_kernel(struct pages *pages, struct kernel_node node) {
    if (!node.call.function) node.call.function = node.kernel;
    kernel_touches(&node.call, add, pages);
}

static void add_node(CUgraphNode node, int type, void *pages) {
    struct kernel_node kernel;
    struct copy_node copy;
    struct fill_node fill;
    if (type == CU_GRAPH_NODE_TYPE_KERNEL &&
        real()->cuGraphKernelNodeGetParams_v2(node, &kernel) == CUDA_SUCCESS)
        add_kernel(pages, kernel);
    if (type == CU_GRAPH_NODE_TYPE_MEMCPY &&
        real()->cuGraphMemcpyNodeGetParams(node, &copy) == CUDA_SUCCESS) {
        add(pages, copy.from.device + copy.from.x, copy.width * copy.height * copy.depth);
        add(pages, copy.to.device + copy.to.x, copy.width * copy.height * copy.depth);
    }
    if (type == CU_GRAPH_NODE_TYPE_MEMSET &&
        real()->cuGraphMemsetNodeGetParams(node, &fill) == CUDA_SUCCESS)
        add(pages, fill.address, fill.element_size * fill.width * fill.height);
}

static struct pages *pages_of(CUgraphExec executable) {
    return gate_is_fitted ? records_get(GRAPH_PAGES, (uintptr_t)executable) : NULL;
}

void replays_forget(CUgraphExec executable) {
    struct pages *pages = gate_is_fitted ? records_take(GRAPH_PAGES, (uintptr_t)executable) : NULL;
    if (pages) free(pages->runs);
    free(pages);
}

void replays_learn(CUgraphExec executable, CUgraph graph) {
    replays_forget(executable);
    struct pages *pages = gate_is_fitted ? calloc(1, sizeof *pages) : NULL;
    if (pages && records_put(GRAPH_PAGES, (uintptr_t)executable, pages))
        graph_walk(graph, add_node, pages);
    else free(pages);
}

void replays_mark(CUgraphExec executable) {
    struct pages *pages = pages_of(executable);
    if (!pages || pages->marked_at == heat_clock) return;
    pages->marked_at = heat_clock;
    for (struct run *run = pages->runs; run < pages->runs + pages->count; run++)
        heat_mark(NULL, (uint64_t)run->first * PAGE, (uint64_t)run->count * PAGE);
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const struct kernel_call *call) {
    CUresult result = real()->cuGraphExecKernelNodeSetParams(executable, node, call);
    struct pages *pages = result == CUDA_SUCCESS ? pages_of(executable) : NULL;
    if (pages) kernel_touches(call, add, pages);
    return result;
}

CUresult cuGraphExecKernelNodeSetParams_v2(CUgraphExec executable, CUgraphNode node,
                                           const struct kernel_node *kernel) {
    CUresult result = real()->cuGraphExecKernelNodeSetParams_v2(executable, node, kernel);
    struct pages *pages = result == CUDA_SUCCESS ? pages_of(executable) : NULL;
    if (pages) add_kernel(pages, *kernel);
    return result;
}

CUresult cuGraphExecChildGraphNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                            CUgraph child) {
    CUresult result = real()->cuGraphExecChildGraphNodeSetParams(executable, node, child);
    struct pages *pages = result == CUDA_SUCCESS ? pages_of(executable) : NULL;
    if (pages) graph_walk(child, add_node, pages);
    return result;
}
