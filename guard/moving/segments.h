/* The addresses that an arena gains by one growth. Each slab of them can be given back by itself.
 */
#pragma once

#include "moving/spans.h"

#define SLAB_SIZE CHUNK_SIZE

struct segment {
    struct arena *arena;
    CUdeviceptr address;
    struct span *lowest;
    struct segment *next;
    size_t count, living;
    struct slab {
        struct mapping mapping; /* with no block once it is given back */
        uint32_t reused_at;     /* 0 for never */
        struct slab *next;      /* among those that are being given back */
    } slabs[];
};

/* Within an attempt. It has one span, which is in no stock. */
CUresult segment_create(struct segment **made, const struct attempt *attempt,
                        const struct rights *rights);

/* This releases its charge too. */
void slab_destroy(struct slab *slab);

/* Once no slab is left. */
void segment_destroy(struct segment *segment);
