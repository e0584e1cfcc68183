/* Pieces of memory, each of which can move to the host and back behind the same addresses.
 *
 * A lock guards only the list. Whoever calls the driver for a chunk has it to themselves: the
 * program before it is listed and once it is unlisted, and the mover while it visits. */
#pragma once

#include "accounting/tenant.h"

/* Only a tenant of one GPU spills, since peers' access to a chunk would have to move with it. */
enum { SPILLING_GPU = 0 };

/* Memory and where it is mapped. */
struct backing {
    CUhandle handle;
    CUdeviceptr address; /* 0 if there is none */
};

struct chunk {
    CUdeviceptr address;
    CUhandle handle;
    int64_t size;
    struct backing spare; /* made ready in the other place, before the process is paused */
    bool on_host;
    bool pinned; /* something outside of CUDA's view refers to its pages */
    struct region *region;
    struct chunk *older, *newer;
};

/* Gives it memory on the GPU, and takes all of its memory away. */
CUresult chunk_create(struct chunk *chunk);
void chunk_destroy(struct chunk *chunk);

void chunk_list(struct chunk *chunk);
void chunk_unlist(struct chunk *chunk);
void chunk_pin(struct chunk *chunk);

/* The region of the listed chunk that holds the address, or of the newest; or NULL. */
struct region *chunks_region_around(CUdeviceptr address);
struct region *chunks_newest_region(void);

/* For the one mover: the next older chunk than the one that it is visiting, or with none the
 * newest. A walk ends with NULL, or by leaving. */
struct chunk *chunks_visit_next(void);
void chunks_leave(void);

/* For the mover, during its visit. */
CUresult chunk_make_spare(struct chunk *chunk);
void chunk_drop_spare(struct chunk *chunk);

/* Copies it to its spare, and maps that in its place. No work may run meanwhile.
 * Returns NULL, or what went wrong. */
const char *chunk_move(struct chunk *chunk);
