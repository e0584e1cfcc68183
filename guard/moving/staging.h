/* The driver makes host memory ten times more slowly than the bus fills it. So chunks first go to
 * files that the daemon has made, which frees the GPU, and land from there while the owner works.
 * The gate stays closed until the last has landed. */
#pragma once

#include "moving/blocks.h"

/* The files that came with one order. */
struct staging {
    int count;
    struct file {
        char *memory;
        int64_t size, used;
    } files[MOST_ENCLOSED];
};

/* Maps those that come with the message that waits on that socket, and keeps no descriptor. */
void staging_receive(struct staging *staging, int socket);

/* Stages the chunks, which are on one GPU, as far as there is room. The others are as they were. */
void staging_fill(struct staging *staging, struct chunk **chunks, size_t count);

/* Gives back what was not used. */
void staging_close(struct staging *staging);

bool staging_is_empty(void);

/* For a long stay, and so that the driver's checkpoint finds nothing of it. */
void staging_unregister(void);

/* Lands a few chunks: those of a suspension on the GPU, and others on the host. If that place has
 * no room it takes the other. Returns whether either had. */
bool staging_land_some(void);
