/* The parameters of a graph's kernel, copy and memset nodes. */
#include "graphs.h"
#include "mappings.h"

struct kernel_parameters {
    void *function;
    struct shape shape;
    void **arguments, **extra;
    void *kernel;
    struct context *context;
};

struct copy_side {
    size_t x, y, z, level;
    enum memory_type type;
    CUdeviceptr host, device;
    void *array, *reserved;
    size_t pitch, height;
};

struct copy_parameters {
    struct copy_side from, to;
    size_t width, height, depth;
};

struct set_parameters {
    CUdeviceptr to;
    size_t pitch;
    unsigned value, element_size;
    size_t width, height;
};

static bool is_node(const struct node *node, enum node_type type) {
    return IS_A(NODE, node) && node->step.type == type;
}

/* The arguments belong to the node, and last as long as it does. */
DRIVER_API(cuGraphKernelNodeGetParams, _v2, 12000, struct node *node,
           struct kernel_parameters *out) {
    BEGIN_CALL();
    REQUIRE(is_node(node, KERNEL_NODE) && out, INVALID_VALUE);
    struct launch *launch = &node->step.operation.launch;
    point_at_arguments(node->arguments, &launch->arguments);
    *out = (struct kernel_parameters){.function = launch->function, .shape = launch->shape};
    if (node->step.operation.kind == ADD_KERNEL) out->arguments = node->arguments;
    return CUDA_SUCCESS;
}

DRIVER_API(cuGraphExecKernelNodeSetParams, _v2, 12000, struct executable *executable,
           struct node *node, const struct kernel_parameters *wanted) {
    BEGIN_CALL();
    REQUIRE(IS_A(EXECUTABLE, executable) && is_node(node, KERNEL_NODE), INVALID_VALUE);
    REQUIRE(wanted && wanted->function, INVALID_VALUE);
    const struct step *end = executable->steps + executable->count;
    for (struct step *step = executable->steps; step < end; step++)
        if (step->node == node->step.node)
            return describe_kernel(&step->operation, wanted->function, wanted->shape,
                                   wanted->arguments, wanted->extra);
    return CUDA_ERROR_INVALID_VALUE;
}

static struct copy_side side_at(CUdeviceptr address, bool is_pageable) {
    if (is_pageable || is_pinned(mapping_at(address)))
        return (struct copy_side){.type = HOST_MEMORY, .host = address};
    return (struct copy_side){.type = DEVICE_MEMORY, .device = address};
}

DRIVER_API(cuGraphMemcpyNodeGetParams, , 10000, struct node *node, struct copy_parameters *out) {
    BEGIN_CALL();
    REQUIRE(is_node(node, COPY_NODE) && out, INVALID_VALUE);
    const struct operation *copy = &node->step.operation;
    *out = (struct copy_parameters){
        .from = side_at(copy->from, copy->from_pageable),
        .to = side_at(copy->to, copy->to_pageable),
        .width = copy->size,
        .height = 1,
        .depth = 1,
    };
    return CUDA_SUCCESS;
}

DRIVER_API(cuGraphMemsetNodeGetParams, , 10000, struct node *node, struct set_parameters *out) {
    BEGIN_CALL();
    REQUIRE(is_node(node, SET_NODE) && out, INVALID_VALUE);
    const struct operation *fill = &node->step.operation;
    *out = (struct set_parameters){
        .to = fill->to,
        .value = fill->word >> (32 - 8 * fill->width),
        .element_size = fill->width,
        .width = fill->size / fill->width,
        .height = 1,
    };
    return CUDA_SUCCESS;
}
