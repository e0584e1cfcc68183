/* Graphs, whose nodes run one at a time in the order in which they were added. */
#include "graphs.h"

enum { CHILD_IS_CLONED, CHILD_IS_MOVED };
enum { AUTO_FREE_ON_LAUNCH = 1, UPLOAD_AT_ONCE = 2 };
enum { USED_NOW, USED_HIGH, RESERVED_NOW, RESERVED_HIGH };

struct alloc_parameters {
    struct pool_properties pool;
    const void *access;
    size_t access_count, size;
    CUdeviceptr address;
};

struct node_parameters {
    enum node_type type;
    int reserved[3];
    union {
        struct {
            struct graph *graph;
            int ownership;
        } child;
        struct alloc_parameters alloc;
        CUdeviceptr freed;
    };
};

struct instantiate_parameters {
    uint64_t flags;
    CUstream upload_stream;
    struct node *failed_node;
    int result;
};

static struct pool graph_pools[MAX_GPUS];

static struct pool *graph_pool(CUdevice device) {
    graph_pools[device].device = device;
    return &graph_pools[device];
}

struct graph *new_graph(void) { return new_object(GRAPH, 0, sizeof(struct graph)); }

struct node *add_node(struct graph *graph, struct step step) {
    static uint64_t last_node;
    struct node *node = new_object(NODE, 0, sizeof *node);
    node->step = step;
    node->step.node = ++last_node;
    node->earlier = graph->last;
    *(graph->last ? &graph->last->next : &graph->first) = node;
    graph->count++;
    return graph->last = node;
}

struct node *add_alloc_node(struct graph *graph, CUdevice device, uint64_t size, CUdeviceptr *out) {
    /* No card is larger than this, so a larger node never runs and needs no more addresses. */
    *out = new_address(smaller(size, ledger->total), GRAIN);
    struct step step = {.type = ALLOC_NODE, .device = device, .address = *out, .size = size};
    return add_node(graph, step);
}

struct node *add_free_node(struct graph *graph, CUdeviceptr address) {
    return add_node(graph, (struct step){.type = FREE_NODE, .address = address});
}

void add_operation_node(struct graph *graph, struct operation operation) {
    struct step step = {.type = operation.kind == COPY ? COPY_NODE : SET_NODE};
    if (is_kernel(&operation)) step.type = KERNEL_NODE;
    if (operation.kind == WRITE_VALUE || operation.kind == AWAIT_VALUE) step.type = VALUES_NODE;
    step.operation = operation;
    add_node(graph, step);
}

static bool has_memory_nodes(const struct graph *graph) {
    for (struct node *node = graph->first; node; node = node->next) {
        if (node->step.type == ALLOC_NODE || node->step.type == FREE_NODE) return true;
        if (node->child && has_memory_nodes(node->child)) return true;
    }
    return false;
}

static struct node *adopt(struct graph *parent, struct graph *child) {
    struct node *node = add_node(parent, (struct step){.type = CHILD_NODE});
    node->child = child;
    child->is_child = true;
    return node;
}

static struct graph *clone_graph(const struct graph *original) {
    struct graph *graph = new_graph();
    for (struct node *node = original->first; node; node = node->next) {
        if (node->child) adopt(graph, clone_graph(node->child));
        else add_node(graph, node->step);
    }
    return graph;
}

static void delete_graph(struct graph *graph) {
    for (struct node *node = graph->first, *next; node; node = next) {
        next = node->next;
        if (node->child) delete_graph(node->child);
        delete_object(node);
    }
    delete_object(graph);
}

/* Counts the steps of a graph and its children, and writes them out if given a place. */
static size_t flatten(const struct graph *graph, struct step *steps) {
    size_t count = 0;
    for (struct node *node = graph->first; node; node = node->next) {
        if (node->child) count += flatten(node->child, steps ? steps + count : NULL);
        else if (steps) steps[count++] = node->step;
        else count++;
    }
    return count;
}

/* The step that allocates what this one names. NULL if that is another graph's. */
static const struct step *allocation_of(const struct executable *executable,
                                        const struct step *step) {
    for (const struct step *made = executable->steps; made <= step; made++)
        if (made->type == ALLOC_NODE && made->address == step->address) return made;
    return NULL;
}

/* Grows each graph pool to the most that a launch will have allocated at one time. */
static CUresult upload(const struct executable *executable) {
    uint64_t needed[MAX_GPUS] = {0}, peak[MAX_GPUS] = {0};
    for (size_t i = 0; i < executable->count; i++) {
        const struct step *step = &executable->steps[i], *made = allocation_of(executable, step);
        if (!made || find_object(ALLOCATION, step->address)) continue;
        uint64_t size = round_up(made->size, GRAIN), *now = &needed[made->device];
        *now = step->type == ALLOC_NODE ? round_up(*now + size, GRAIN) : excess(*now, size);
        peak[made->device] = larger(peak[made->device], *now);
    }
    for (CUdevice device = 0; device < devices.count; device++)
        TRY(grow_pool(graph_pool(device), graph_pool(device)->used + peak[device]));
    return CUDA_SUCCESS;
}

static void free_in_order(struct position position, struct allocation *allocation) {
    struct operation operation = {.kind = FREE, .to = allocation->object.key};
    release_from_account(allocation);
    enqueue(position, operation);
}

static CUresult launch(const struct executable *executable, struct position position) {
    const struct step *end = executable->steps + executable->count;
    for (const struct step *step = executable->steps; step < end; step++) {
        struct allocation *left_over = find_object(ALLOCATION, step->address);
        if (step->type != ALLOC_NODE || !left_over) continue;
        REQUIRE(executable->flags & AUTO_FREE_ON_LAUNCH, INVALID_VALUE);
        free_in_order(position, left_over);
    }
    TRY(upload(executable));
    for (const struct step *step = executable->steps; step < end; step++) {
        struct allocation *live = find_object(ALLOCATION, step->address);
        if (step->type == ALLOC_NODE)
            take_from_pool(graph_pool(step->device), step->address, round_up(step->size, GRAIN));
        else if (step->type != FREE_NODE)
            enqueue(position, step->operation);
        else if (live)
            free_in_order(position, live);
        for (int i = 0; i < 2 && step->more[i].kind != WAIT; i++) enqueue(position, step->more[i]);
    }
    return CUDA_SUCCESS;
}

DRIVER_API(cuGraphCreate, , 10000, struct graph **graph, unsigned flags) {
    BEGIN_CALL();
    REQUIRE(graph && !flags, INVALID_VALUE);
    *graph = new_graph();
    return CUDA_SUCCESS;
}

DRIVER_API(cuGraphClone, , 10000, struct graph **clone, struct graph *graph) {
    BEGIN_CALL();
    REQUIRE(clone && IS_A(GRAPH, graph), INVALID_VALUE);
    REQUIRE(!has_memory_nodes(graph), NOT_SUPPORTED);
    *clone = clone_graph(graph);
    return CUDA_SUCCESS;
}

DRIVER_API(cuGraphDestroy, , 10000, struct graph *graph) {
    BEGIN_CALL();
    REQUIRE(IS_A(GRAPH, graph) && !graph->is_child, INVALID_VALUE);
    delete_graph(graph);
    return CUDA_SUCCESS;
}

DRIVER_API(cuGraphAddMemAllocNode, , 11040, struct node **node, struct graph *graph,
           UNUSED void *after, UNUSED size_t after_count, struct alloc_parameters *parameters) {
    BEGIN_CALL();
    REQUIRE(node && IS_A(GRAPH, graph) && parameters && parameters->size, INVALID_VALUE);
    CUdevice device;
    TRY(device_at(parameters->pool.memory.location, &device));
    REQUIRE(device != HOST, NOT_SUPPORTED);
    *node = add_alloc_node(graph, device, parameters->size, &parameters->address);
    return CUDA_SUCCESS;
}

DRIVER_API(cuGraphAddMemFreeNode, , 11040, struct node **node, struct graph *graph,
           UNUSED void *after, UNUSED size_t after_count, CUdeviceptr address) {
    BEGIN_CALL();
    REQUIRE(node && IS_A(GRAPH, graph) && address, INVALID_VALUE);
    *node = add_free_node(graph, address);
    return CUDA_SUCCESS;
}

static CUresult add_child(struct node **node, struct graph *graph, struct graph *child,
                          int ownership) {
    BEGIN_CALL();
    REQUIRE(node && IS_A(GRAPH, graph) && IS_A(GRAPH, child), INVALID_VALUE);
    if (ownership == CHILD_IS_CLONED) {
        REQUIRE(!has_memory_nodes(child), NOT_SUPPORTED);
        child = clone_graph(child);
    } else {
        REQUIRE(ownership == CHILD_IS_MOVED && child != graph, INVALID_VALUE);
        REQUIRE(!child->is_child && !graph->is_child, INVALID_VALUE);
    }
    *node = adopt(graph, child);
    return CUDA_SUCCESS;
}

DRIVER_API(cuGraphAddChildGraphNode, , 10000, struct node **node, struct graph *graph,
           UNUSED void *after, UNUSED size_t after_count, struct graph *child) {
    return add_child(node, graph, child, CHILD_IS_CLONED);
}

DRIVER_API(cuGraphAddNode, , 12020, struct node **node, struct graph *graph, void *after,
           size_t after_count, struct node_parameters *wanted) {
    REQUIRE(wanted, INVALID_VALUE);
    switch (wanted->type) {
    case CHILD_NODE: return add_child(node, graph, wanted->child.graph, wanted->child.ownership);
    case ALLOC_NODE: return cuGraphAddMemAllocNode(node, graph, after, after_count, &wanted->alloc);
    case FREE_NODE: return cuGraphAddMemFreeNode(node, graph, after, after_count, wanted->freed);
    default: return CUDA_ERROR_NOT_SUPPORTED;
    }
}

DRIVER_API(cuGraphAddNode, _v2, 12030, struct node **node, struct graph *graph, void *after,
           UNUSED void *edges, size_t after_count, struct node_parameters *wanted) {
    return cuGraphAddNode(node, graph, after, after_count, wanted);
}

DRIVER_API(cuGraphAddNode, _v3, 13040, struct node **node, struct graph *graph, void *after,
           void *edges, size_t after_count, struct node_parameters *wanted) {
    return cuGraphAddNode_v2(node, graph, after, edges, after_count, wanted);
}

DRIVER_API(cuGraphChildGraphNodeGetGraph, , 10000, struct node *node, struct graph **child) {
    BEGIN_CALL();
    REQUIRE(IS_A(NODE, node) && node->child && child, INVALID_VALUE);
    *child = node->child;
    return CUDA_SUCCESS;
}

DRIVER_API(cuGraphGetNodes, , 10000, struct graph *graph, struct node **nodes, size_t *count) {
    BEGIN_CALL();
    REQUIRE(IS_A(GRAPH, graph) && count, INVALID_VALUE);
    struct node *node = graph->first;
    for (size_t i = 0; nodes && i < *count; i++) {
        nodes[i] = node;
        if (node) node = node->next;
    }
    *count = nodes ? smaller(*count, graph->count) : graph->count;
    return CUDA_SUCCESS;
}

DRIVER_API(cuGraphNodeGetType, , 10000, struct node *node, enum node_type *type) {
    BEGIN_CALL();
    REQUIRE(IS_A(NODE, node) && type, INVALID_VALUE);
    *type = node->step.type;
    return CUDA_SUCCESS;
}

DRIVER_API(cuGraphMemAllocNodeGetParams, , 11040, struct node *node, struct alloc_parameters *out) {
    BEGIN_CALL();
    REQUIRE(IS_A(NODE, node) && node->step.type == ALLOC_NODE && out, INVALID_VALUE);
    *out = (struct alloc_parameters){
        .pool.memory = {.type = PINNED, .location = {LOCATION_DEVICE, {node->step.device}}},
        .size = node->step.size,
        .address = node->step.address,
    };
    return CUDA_SUCCESS;
}

DRIVER_API(cuGraphMemFreeNodeGetParams, , 11040, struct node *node, CUdeviceptr *address) {
    BEGIN_CALL();
    REQUIRE(IS_A(NODE, node) && node->step.type == FREE_NODE && address, INVALID_VALUE);
    *address = node->step.address;
    return CUDA_SUCCESS;
}

static CUresult instantiate(struct executable **out, struct graph *graph, uint64_t flags) {
    BEGIN_CALL();
    REQUIRE(out && IS_A(GRAPH, graph) && !graph->is_child, INVALID_VALUE);
    struct executable *executable =
        new_object(EXECUTABLE, 0, sizeof *executable + flatten(graph, NULL) * sizeof(struct step));
    executable->flags = flags;
    executable->count = flatten(graph, executable->steps);
    CUresult result = flags & UPLOAD_AT_ONCE ? upload(executable) : CUDA_SUCCESS;
    if (result) delete_object(executable);
    else *out = executable;
    return result;
}

DRIVER_API(cuGraphInstantiateWithFlags, , 11040, struct executable **out, struct graph *graph,
           uint64_t flags) {
    REQUIRE(!(flags & UPLOAD_AT_ONCE), INVALID_VALUE);
    return instantiate(out, graph, flags);
}

DRIVER_API(cuGraphInstantiateWithParams, , 12000, struct executable **out, struct graph *graph,
           struct instantiate_parameters *parameters) {
    REQUIRE(parameters, INVALID_VALUE);
    CUresult result = instantiate(out, graph, parameters->flags);
    parameters->failed_node = NULL;
    parameters->result = result != CUDA_SUCCESS;
    return result;
}

DRIVER_API(cuGraphInstantiateWithParams, _ptsz, 12000, struct executable **out, struct graph *graph,
           struct instantiate_parameters *parameters) {
    return cuGraphInstantiateWithParams(out, graph, parameters);
}

DRIVER_API(cuGraphUpload, , 11010, struct executable *executable, CUstream stream) {
    BEGIN_CALL();
    REQUIRE(IS_A(EXECUTABLE, executable), INVALID_VALUE);
    struct stream_state state;
    TRY(look_up_stream(stream, &state));
    return upload(executable);
}

DRIVER_API(cuGraphUpload, _ptsz, 11010, struct executable *executable, CUstream stream) {
    return cuGraphUpload(executable, per_thread(stream));
}

DRIVER_API(cuGraphLaunch, , 10000, struct executable *executable, CUstream stream) {
    BEGIN_CALL();
    REQUIRE(IS_A(EXECUTABLE, executable), INVALID_VALUE);
    struct stream_state state;
    TRY(look_up_stream(stream, &state));
    REQUIRE(!state.capture, STREAM_CAPTURE_UNSUPPORTED);
    TRY(launch(executable, state.position));
    count_as_work(state.position.context->device);
    wait_for_room();
    return CUDA_SUCCESS;
}

DRIVER_API(cuGraphLaunch, _ptsz, 10000, struct executable *executable, CUstream stream) {
    return cuGraphLaunch(executable, per_thread(stream));
}

DRIVER_API(cuGraphExecDestroy, , 10000, struct executable *executable) {
    BEGIN_CALL();
    REQUIRE(IS_A(EXECUTABLE, executable), INVALID_VALUE);
    delete_object(executable);
    return CUDA_SUCCESS;
}

DRIVER_API(cuDeviceGetGraphMemAttribute, , 11040, CUdevice device, unsigned attribute,
           uint64_t *value) {
    BEGIN_CALL();
    REQUIRE(is_device(device), INVALID_DEVICE);
    REQUIRE(value && attribute <= RESERVED_HIGH, INVALID_VALUE);
    struct pool *pool = graph_pool(device);
    uint64_t sizes[] = {
        [USED_NOW] = pool->used,
        [USED_HIGH] = pool->most_used,
        [RESERVED_NOW] = pool->reserved,
        [RESERVED_HIGH] = pool->most_reserved,
    };
    *value = sizes[attribute];
    return CUDA_SUCCESS;
}

DRIVER_API(cuDeviceGraphMemTrim, , 11040, CUdevice device) {
    BEGIN_CALL();
    REQUIRE(is_device(device), INVALID_DEVICE);
    trim_pool(graph_pool(device), 0);
    return CUDA_SUCCESS;
}
