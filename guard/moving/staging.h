/* The driver makes host memory ten times more slowly than the bus fills it. So chunks first go to a
 * file that the daemon has made, which frees the GPU, and land from there while the owner works.
 * The gate stays closed until the last has landed. */
#pragma once

#include "moving/blocks.h"

/* The chunks are on one GPU. Stages them in order, as far as the file has room from `*offset` on,
 * which it advances. Those that it could not stage are as they were. */
void staging_fill(int file, int64_t *offset, struct chunk **chunks, size_t count);

/* Gives back what was not needed of the file. */
void staging_give_back(int file, int64_t offset);

bool staging_is_empty(void);

/* For a long stay, and so that the driver's checkpoint finds nothing of it. */
void staging_unregister(void);

/* Lands a few chunks: those of a suspension on the GPU, and others on the host. If that place has
 * no room it takes the other. Returns whether either had. */
bool staging_land_some(void);
