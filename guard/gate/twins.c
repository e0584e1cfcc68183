#include "gate/twins.h"

#include <stdlib.h>

#include "accounting/records.h"
#include "gate/captures.h"

struct twins {
    CUgraphExec original, twin;
    CUgraph copy;
    uint64_t flags;
    bool are_parted;
    enum latching latching; /* of the twin */
    uint64_t latch;
    /* The driver keeps the launches of one executable in order, and this does so for two. */
    CUgraphExec last;
    CUevent after_last;
};

static _Atomic bool any_has_an_event;

static bool has_kernels_to_part(CUgraph graph) {
    size_t count = 0;
    return real()->cuGraphGetNodes(graph, NULL, &count) == CUDA_SUCCESS && count > 1;
}

struct twins *twins_take(CUgraphExec executable) {
    return records_take(GRAPH_TWINS, (uintptr_t)executable);
}

/* What went with its context has handles that may be another's by now. */
void twins_destroy(struct twins *twins, bool was_alive) {
    if (twins && was_alive) {
        real()->cuGraphDestroy(twins->copy);
        if (twins->twin) real()->cuGraphExecDestroy(twins->twin);
        if (twins->after_last) real()->cuEventDestroy_v2(twins->after_last);
    }
    free(twins);
}

/* The driver copies no graph that allocates or has conditions. */
void twins_learn(CUgraphExec executable, CUgraph graph, uint64_t flags) {
    twins_destroy(twins_take(executable), false);
    if (!tenant.terms || flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH ||
        !has_kernels_to_part(graph))
        return;
    struct twins *twins = malloc(sizeof *twins);
    if (!twins) return;
    *twins = (struct twins){.original = executable,
                            .flags = flags & ~(uint64_t)CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD};
    bool is_copied = real()->cuGraphClone(&twins->copy, graph) == CUDA_SUCCESS;
    if (!is_copied || !records_put(GRAPH_TWINS, (uintptr_t)executable, twins))
        twins_destroy(twins, is_copied);
}

void twins_part(CUgraphExec executable) {
    struct twins *twins = records_get(GRAPH_TWINS, (uintptr_t)executable);
    if (twins) twins->are_parted = true;
}

struct twins *twins_of(CUgraphExec executable, bool needs_latches) {
    if (!needs_latches && !any_has_an_event) return NULL;
    struct twins *twins = records_get(GRAPH_TWINS, (uintptr_t)executable);
    return twins && (needs_latches || twins->after_last) ? twins : NULL;
}

/* The driver refuses to list the edges of a kernel that may start early, which gets no latch. */
static bool put_latch_before(CUgraphNode kernel, CUgraph graph, const struct memory_steps *steps) {
    enum { MOST_EDGES = 64 };
    CUgraphNode earlier[MOST_EDGES], latch;
    size_t count = MOST_EDGES;
    if (real()->cuGraphNodeGetDependencies(kernel, earlier, &count) != CUDA_SUCCESS) return true;
    count = min(count, MOST_EDGES);
    CUresult result = real()->cuGraphAddBatchMemOpNode(&latch, graph, earlier, count, steps);
    if (result == CUDA_SUCCESS) result = real()->cuGraphAddDependencies(graph, &latch, &kernel, 1);
    for (size_t i = 0; i < count && result == CUDA_SUCCESS; i++)
        result = real()->cuGraphRemoveDependencies(graph, &earlier[i], &kernel, 1);
    return result == CUDA_SUCCESS;
}

static bool put_latches_in(CUgraph graph, const struct memory_steps *steps) {
    size_t count = 0;
    if (real()->cuGraphGetNodes(graph, NULL, &count) != CUDA_SUCCESS) return false;
    CUgraphNode *nodes = (CUgraphNode *)calloc(count + 1, sizeof *nodes);
    bool is_done = nodes && real()->cuGraphGetNodes(graph, nodes, &count) == CUDA_SUCCESS;
    for (size_t i = 0; is_done && i < count; i++) {
        int type;
        is_done = real()->cuGraphNodeGetType(nodes[i], &type) == CUDA_SUCCESS;
        if (is_done && (type == CU_GRAPH_NODE_TYPE_KERNEL || type == CU_GRAPH_NODE_TYPE_GRAPH))
            is_done = put_latch_before(nodes[i], graph, steps);
    }
    free((void *)nodes);
    return is_done;
}

static CUgraphExec make_twin(const struct twins *twins, const struct memory_steps *steps) {
    CUgraph graph;
    CUgraphExec twin = NULL;
    if (real()->cuGraphClone(&graph, twins->copy) != CUDA_SUCCESS) return NULL;
    if (!put_latches_in(graph, steps) ||
        real()->cuGraphInstantiateWithFlags(&twin, graph, twins->flags) != CUDA_SUCCESS)
        twin = NULL;
    real()->cuGraphDestroy(graph);
    return twin;
}

/* The first launch is the original's, which the driver puts after those from before. */
static void prepare(struct twins *twins, const struct trail *trail, enum latching latching) {
    if (real()->cuCtxPushCurrent_v2(trail->context) != CUDA_SUCCESS) return;
    int mode = captures_relax();
    if (!twins->after_last) {
        any_has_an_event = true;
        twins->are_parted =
            real()->cuEventCreate(&twins->after_last, CU_EVENT_DISABLE_TIMING) != CUDA_SUCCESS;
    } else {
        struct memory_steps steps = latch_steps(trail->latch, latching == LATCHED_AND_TIMED);
        CUgraphExec former = twins->twin;
        twins->twin = make_twin(twins, &steps);
        if (former) real()->cuGraphExecDestroy(former); /* once its launches have ended */
        twins->are_parted = !twins->twin;
        twins->latching = latching;
        twins->latch = latch_number(trail->latch);
    }
    captures_restore(mode);
    checked(real()->cuCtxPopCurrent_v2(&(CUcontext){0}), "restore the current context");
}

CUgraphExec twins_choose(struct twins *twins, const struct trail *trail, enum latching latching,
                         CUstream stream) {
    bool wants_twin = latching != UNLATCHED && !twins->are_parted;
    if (wants_twin && latching > twins->latching) prepare(twins, trail, latching);
    bool fits = wants_twin && twins->twin && twins->latch == latch_number(trail->latch);
    CUgraphExec chosen = fits ? twins->twin : twins->original;
    if (twins->last && twins->last != chosen)
        real()->cuStreamWaitEvent(stream, twins->after_last, 0);
    return chosen;
}

void twins_note_launch(struct twins *twins, CUgraphExec chosen, CUstream stream) {
    if (twins->after_last && real()->cuEventRecord(twins->after_last, stream) == CUDA_SUCCESS)
        twins->last = chosen;
    else twins->are_parted = true;
}
