/* Plain allocations that are blocks, so that they can move. */
#pragma once

#include "moving/blocks.h"

struct region {
    struct mapping mapping;
    size_t size; /* as the program asked for it */
    CUcontext context;
    uint64_t secret[2];  /* that an importer must show; 0 until it is shared */
    struct region *next; /* among those that wait to be freed */
};

/* Whether an allocation of that size becomes a region. */
bool regions_take(size_t size);

/* As cuMemAlloc, within an attempt. */
CUresult regions_allocate(const struct attempt *attempt, CUdeviceptr *address, size_t size);

/* The one that holds the address, or NULL. */
struct region *region_around(CUdeviceptr address);

/* Whether the allocation was a region. If so it is freed. */
bool regions_free(CUdeviceptr address);

/* Those whose freeing had to wait for a graph capture. With the turn, or inside the gate. */
void regions_free_waiting(void);

/* After a context is destroyed: regions do not go with it by themselves. */
void regions_free_all_of(CUcontext context);
