/* Allocations made of chunks, each of which can move to host memory behind the same addresses. */
#pragma once

#include "../tenant.h"

/* Only a tenant of one GPU spills, since peers' access to a chunk would have to move with it. */
enum { GPU = 0 };

/* Memory and where it is mapped. */
struct backing {
    CUhandle handle;
    CUdeviceptr address; /* 0 if there is none */
};

struct chunk {
    struct backing memory;
    struct backing spare; /* made ready in the other place, before the process is paused */
    int64_t size;
    bool on_host;
    bool pinned; /* something outside of CUDA's view refers to its pages */
    struct chunk *older, *newer;
};

extern struct chunk *newest_chunk;
extern CUcontext _Atomic chunks_context;

void chunks_lock(void);
void chunks_unlock(void);

/* With the lock held. */
CUresult chunk_make_spare(struct chunk *chunk);
struct backing chunk_take_spare(struct chunk *chunk);
void backing_release(struct backing backing, int64_t size);
CUresult map_memory(struct backing backing, int64_t size);
CUresult allow(CUdeviceptr address, int64_t size, bool writing);
