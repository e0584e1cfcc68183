/* The free and used stretches of an arena. No driver is called here, and the arena's lock is held.
 */
#pragma once

#include "moving/blocks.h"

struct span {
    CUdeviceptr address;
    int64_t size;
    size_t asked;            /* by the program, while it is used */
    struct segment *segment; /* whose addresses it divides with those below and above */
    struct span *below, *above;
    struct stock *stock;          /* NULL unless it is free */
    struct span *previous, *next; /* in its bin */
};

/* Free spans that the same work must finish with, in bins by the powers of two of their sizes. */
struct stock {
    uint64_t filled;
    struct span *bins[64];
};

/* Joins it with neighbours in the same stock or in the other one. */
void stock_add(struct stock *stock, struct span *span, const struct stock *other);
void stock_pour(struct stock *into, struct stock *from);

/* One that is large enough, and little more, or NULL. It stays in the stock. */
struct span *stock_find(const struct stock *stock, int64_t size);

/* Takes that part of a free span out of its stock. NULL if there is no memory for the rest. */
struct span *span_cut(struct span *span, CUdeviceptr address, int64_t size);
