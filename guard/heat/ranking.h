/* Orders the chunks that can move, from the coldest to the hottest. */
#pragma once

#include "moving/blocks.h"

struct ranking {
    struct chunk **chunks; /* the caller frees this; NULL if there was no memory for it */
    size_t count;
};

/* Of those in that place. With the gate closed, or the blocks' lock held. */
struct ranking rank_chunks(int gpu, enum place place);

/* Whether a swap of one on the GPU for one on the host is surely worth its pause. */
bool is_far_colder(const struct chunk *on_gpu, const struct chunk *on_host);

/* How much on the host has such a partner. With the gate open. */
int64_t misplaced_bytes(int gpu);
