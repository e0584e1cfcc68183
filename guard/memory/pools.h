/* A tenant is charged for what its pools hold, idle or not, since no other tenant can have that. */
#pragma once

#include "accounting/tenant.h"

#define POOL_STEP (32 * MIB) /* pools grow by multiples of this */

/* From now on the pools of this GPU are measured. Programs that use none never pay for it. */
void pools_watch(int gpu);
void pools_watch_graphs(int gpu);

struct pool_place {
    int gpu;
    bool is_managed; /* then it is not measured, and may have no GPU: see stream_ordered.c */
    bool can_move;   /* it has no property that an arena lacks */
};

struct pool_place place_of_pool(CUpool handle);
int64_t pool_idle(CUpool handle);
int64_t graph_pool_held(int gpu);

/* Brings the ledger up to date; `trim` first hands idle memory back to the driver. */
void pools_measure(int gpu);
void pools_trim(int gpu);

/* For a reclaim. Where memory can be spilled, what the program would soon miss is left. */
void pools_give_way(int gpu);
