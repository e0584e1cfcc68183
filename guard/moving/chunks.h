/* The steps of moving one chunk. The gate is closed, and a context on the chunk's GPU is current.
 */
#pragma once

#include "moving/blocks.h"

/* An address at which the chunk's own GPU can read and write some memory. */
struct view {
    CUdeviceptr address;
    int64_t size;
    bool is_temporary;
};

/* Of a chunk that is mapped as it should be, and of memory that is not mapped. */
bool view_chunk(struct view *view, const struct chunk *chunk);
bool view_memory(struct view *view, CUhandle handle, int64_t size, int gpu);
void view_close(struct view *view);

/* In all of its block's mappings, or else in none. */
bool chunk_map(const struct chunk *chunk, CUhandle handle);
bool chunk_unmap(const struct chunk *chunk);

/* Maps it again after a step that failed. Returns what went wrong. */
const char *chunk_put_back(struct chunk *chunk);

bool chunk_copy_to(const struct chunk *chunk, CUdeviceptr address);

/* Between the GPU and the host. Returns NULL, or what went wrong. */
const char *chunk_move(struct chunk *chunk, enum place place);

/* Makes a context on that GPU the current one. */
bool gpu_enter(int gpu);
