/* What graphs and their executables are made of. */
#pragma once

#include "streams.h"

enum node_type { KERNEL_NODE, COPY_NODE, SET_NODE, CHILD_NODE = 4, ALLOC_NODE = 10, FREE_NODE,
                 VALUES_NODE };

struct step {
    enum node_type type;
    /* Of a node that allocates or frees. */
    CUdevice device;
    CUdeviceptr address;
    uint64_t size;
    /* Of any other. */
    struct operation operation, more[2]; /* Only a node of values has more. */
    uint64_t node; /* A serial, by which an executable finds its copy of a node's step. */
};

struct node {
    struct object object;
    struct step step;
    void *arguments[ADD_SLOWLY_PARAMETERS]; /* What a kernel node's parameters point to. */
    struct graph *child;
    struct node *earlier, *next;
};

struct graph {
    struct object object;
    struct node *first, *last;
    size_t count;
    bool is_child;
};

/* Has its own copy of the steps, because it may outlive its graph. */
struct executable {
    struct object object;
    uint64_t flags;
    size_t count;
    struct step steps[];
};

struct node *add_node(struct graph *graph, struct step step);
