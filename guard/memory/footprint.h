/* The memory that a graph's allocation nodes take, those of its child graphs included. */
#pragma once

#include "accounting/tenant.h"

struct footprint {
    int count;
    struct need {
        int gpu; /* FOREIGN_GPU comes first */
        int64_t bytes;
    } needs[MAX_GPUS + 1];
};

/* The graph pools of these GPUs are watched from now on. */
struct footprint footprint_of(CUgraph graph);

/* Visits each node, and in place of a child graph the nodes of that. */
void graph_walk(CUgraph graph, void (*visit)(CUgraphNode node, int type, void *data), void *data);
