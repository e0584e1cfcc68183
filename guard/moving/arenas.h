/* The driver's pools cannot move, so an arena of blocks serves a pool's allocations in its place.
 */
#pragma once

#include "moving/blocks.h"

/* NULL if there is no memory for one. */
struct arena *arena_of(CUpool pool, int gpu);
CUresult arena_allocate(struct arena *arena, CUdeviceptr *address, size_t size, CUstream stream);

/* Each says whether the address was an arena's. */
bool arenas_free(CUdeviceptr address, CUstream stream, CUresult *result);
bool arenas_free_now(CUdeviceptr address);

enum trim {
    ALL_IDLE,
    LONG_IDLE,     /* but not what the program keeps taking and freeing, which it would miss */
    TO_THRESHOLD,  /* as the pool's release threshold says */
    ONCE_LONG_IDLE /* both */
};

/* Gives idle memory back to the driver. */
void arenas_trim(int gpu, enum trim how);
void arenas_tick(void);

void arenas_forget_pool(CUpool pool);
void arenas_forget_context(CUcontext context);

/* For a mapping that is FROM_POOL. */
CUpool arenas_pool_of(const struct mapping *mapping);
struct range arenas_allocation_around(const struct mapping *mapping, CUdeviceptr address);
