/* Graphs with allocation nodes. They take their memory when they are uploaded or launched. */
#include "memory/graphs.h"

#include "accounting/records.h"
#include "gate/launches.h"
#include "gate/twins.h"
#include "heat/replays.h"
#include "memory/footprint.h"
#include "memory/pools.h"

static _Atomic bool any_graph_allocates; /* if not, a launch costs nothing */
static _Atomic int allocating[MAX_GPUS + 1];

bool graphs_may_allocate(int gpu) { return allocating[gpu]; }

/* One record for each GPU, and one more for those that are not the tenant's. */
static int space_of(int gpu) { return GRAPHS + (gpu >= 0 ? gpu : MAX_GPUS); }

static int next_gpu(int gpu) { return gpu == FOREIGN_GPU ? 0 : gpu + 1; }

static void forget(CUgraphExec executable) {
    if (!any_graph_allocates) return;
    records_lock();
    for (int gpu = FOREIGN_GPU; gpu < gpu_count(); gpu = next_gpu(gpu)) {
        struct record *record = records_find(space_of(gpu), (uintptr_t)executable);
        if (record) records_remove(record);
        if (record) allocating[space_of(gpu) - GRAPHS]--;
    }
    records_unlock();
}

static void remember(CUgraphExec executable, const struct footprint *footprint, bool has_run) {
    forget(executable); /* one that went with its context may have had this address */
    if (!footprint->count || !tenant.terms) return;
    any_graph_allocates = true;
    records_lock();
    for (const struct need *need = footprint->needs; need < footprint->needs + footprint->count;
         need++)
        allocating[space_of(need->gpu) - GRAPHS] +=
            records_add((struct record){.key = (uintptr_t)executable,
                                        .space = space_of(need->gpu),
                                        .has_run = has_run,
                                        .bytes = need->bytes});
    records_unlock();
}

/* Returns whether the graph has run. */
static bool recall(CUgraphExec executable, struct footprint *footprint) {
    bool has_run = false;
    footprint->count = 0;
    records_lock();
    for (int gpu = FOREIGN_GPU; gpu < gpu_count(); gpu = next_gpu(gpu)) {
        struct record *record = records_find(space_of(gpu), (uintptr_t)executable);
        if (!record) continue;
        footprint->needs[footprint->count++] = (struct need){gpu, record->bytes};
        has_run = record->has_run;
    }
    records_unlock();
    return has_run;
}

/* A call that takes a graph's memory: a launch or an upload, or else an instantiation. */
struct call {
    __typeof__(&cuGraphLaunch) launch;
    __typeof__(&cuGraphInstantiateWithParams) instantiate;
    CUgraphExec *executable;
    CUstream stream, meant;
    bool is_upload;
    CUgraph graph;
    struct instantiation *parameters;
};

static CUresult make_call(const struct call *call) {
    CUresult result = CUDA_ERROR_NOT_INITIALIZED;
    if (call->is_upload) result = call->launch(*call->executable, call->stream);
    else if (call->launch)
        result = launch_graph(call->launch, *call->executable, call->stream, call->meant);
    if (call->instantiate)
        result = call->instantiate(call->executable, call->graph, call->parameters);
    return result;
}

/* Within one attempt for each GPU. A graph that has run keeps its memory, unless it was trimmed. */
static CUresult grow(const struct call *call, const struct need *needs, int count, bool has_run) {
    if (!count) return make_call(call);
    int64_t held = has_run && needs->gpu >= 0 ? graph_pool_held(needs->gpu) : 0;
    struct attempt attempt = {
        .gpu = needs->gpu, .kind = POOLED, .bytes = max(0, needs->bytes - held)};
    while (attempt_next(&attempt)) attempt.result = grow(call, needs + 1, count - 1, has_run);
    return attempt.result;
}

static CUresult instantiated(CUresult result, const CUgraphExec *executable, CUgraph graph,
                             uint64_t flags) {
    if (result != CUDA_SUCCESS) return result;
    twins_learn(*executable, graph, flags);
    replays_learn(*executable, graph);
    struct footprint footprint = footprint_of(graph);
    remember(*executable, &footprint, false);
    return result;
}

CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, CUgraphNode *bad_node,
                            char *log, size_t size) {
    CUresult result = real()->cuGraphInstantiate(executable, graph, bad_node, log, size);
    return instantiated(result, executable, graph, 0);
}

CUresult cuGraphInstantiate_v2(CUgraphExec *executable, CUgraph graph, CUgraphNode *bad_node,
                               char *log, size_t size) {
    CUresult result = real()->cuGraphInstantiate_v2(executable, graph, bad_node, log, size);
    return instantiated(result, executable, graph, 0);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                     unsigned long long flags) {
    CUresult result = real()->cuGraphInstantiateWithFlags(executable, graph, flags);
    return instantiated(result, executable, graph, flags);
}

/* An update may change the sizes of allocations. */
static CUresult updated(CUresult result, CUgraphExec executable, CUgraph graph) {
    if (result == CUDA_SUCCESS) replays_learn(executable, graph);
    if (result != CUDA_SUCCESS || !any_graph_allocates) return result;
    struct footprint footprint;
    bool has_run = recall(executable, &footprint);
    if (!footprint.count) return result;
    footprint = footprint_of(graph);
    remember(executable, &footprint, has_run);
    return result;
}

CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph, CUgraphNode *bad_node,
                           int *outcome) {
    CUresult result = real()->cuGraphExecUpdate(executable, graph, bad_node, outcome);
    return updated(result, executable, graph);
}

CUresult cuGraphExecUpdate_v2(CUgraphExec executable, CUgraph graph, void *outcome) {
    return updated(real()->cuGraphExecUpdate_v2(executable, graph, outcome), executable, graph);
}

static CUresult instantiate(struct call call) {
    bool uploads = call.parameters && call.parameters->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD;
    struct footprint footprint = footprint_of(call.graph);
    CUresult result = grow(&call, footprint.needs, uploads ? footprint.count : 0, false);
    if (result != CUDA_SUCCESS) return result;
    remember(*call.executable, &footprint, uploads);
    replays_learn(*call.executable, call.graph);
    twins_learn(*call.executable, call.graph, call.parameters ? call.parameters->flags : 0);
    return result;
}

#define INSTANTIATES(name, ...)                                                                    \
    CUresult name(CUgraphExec *executable, CUgraph graph, struct instantiation *parameters) {      \
        return instantiate((struct call){.instantiate = real()->name,                              \
                                         .executable = executable,                                 \
                                         .graph = graph,                                           \
                                         .parameters = parameters});                               \
    }
WITH_PTSZ(INSTANTIATES, cuGraphInstantiateWithParams)

__attribute__((noinline)) static CUresult launch_counted(const struct call *call) {
    struct footprint footprint;
    bool has_run = recall(*call->executable, &footprint);
    CUresult result = grow(call, footprint.needs, footprint.count, has_run);
    if (result == CUDA_ERROR_OUT_OF_MEMORY && footprint.count && footprint.needs->gpu >= 0) {
        for (int i = 0; i < footprint.count; i++) pools_trim(footprint.needs[i].gpu);
        result = grow(call, footprint.needs, footprint.count, false);
    }
    if (result == CUDA_SUCCESS && !has_run && footprint.count)
        remember(*call->executable, &footprint, true);
    return result;
}

static CUresult launch(const struct call *call) {
    replays_mark(*call->executable);
    return any_graph_allocates ? launch_counted(call) : make_call(call);
}

#define LAUNCHES(name, stream_meant, uploads)                                                      \
    CUresult name(CUgraphExec executable, CUstream stream) {                                       \
        return launch(&(struct call){.launch = real()->name,                                       \
                                     .executable = &executable,                                    \
                                     .stream = stream,                                             \
                                     .meant = stream_meant,                                        \
                                     .is_upload = uploads});                                       \
    }
WITH_PTSZ(LAUNCHES, cuGraphUpload, stream, true)
LAUNCHES(cuGraphLaunch, stream, false)
LAUNCHES(cuGraphLaunch_ptsz, per_thread(stream), false)

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    forget(executable);
    replays_forget(executable);
    struct twins *twins = twins_take(executable);
    CUresult result = real()->cuGraphExecDestroy(executable);
    twins_destroy(twins, result == CUDA_SUCCESS);
    return result;
}
