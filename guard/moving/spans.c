#include "moving/spans.h"

#include <stdlib.h>

static int bin_of(int64_t size) { return 63 - __builtin_clzll(size); }

static void enter(struct stock *stock, struct span *span) {
    int bin = bin_of(span->size);
    span->stock = stock;
    span->previous = NULL;
    span->next = stock->bins[bin];
    if (span->next) span->next->previous = span;
    stock->bins[bin] = span;
    stock->filled |= (uint64_t)1 << bin;
}

static void leave(struct span *span) {
    int bin = bin_of(span->size);
    if (span->next) span->next->previous = span->previous;
    if (span->previous) span->previous->next = span->next;
    else if (!(span->stock->bins[bin] = span->next)) span->stock->filled &= ~((uint64_t)1 << bin);
    span->stock = NULL;
}

/* The lowest span of a segment is never the one that goes. */
static void absorb_above(struct span *span) {
    struct span *above = span->above;
    span->size += above->size;
    span->above = above->above;
    if (span->above) span->above->below = span;
    free(above);
}

static bool is_in(const struct span *span, const struct stock *one, const struct stock *other) {
    return span && span->stock && (span->stock == one || span->stock == other);
}

void stock_add(struct stock *stock, struct span *span, const struct stock *other) {
    while (is_in(span->above, stock, other)) {
        leave(span->above);
        absorb_above(span);
    }
    while (is_in(span->below, stock, other)) {
        span = span->below;
        leave(span);
        absorb_above(span);
    }
    enter(stock, span);
}

void stock_pour(struct stock *into, struct stock *from) {
    while (from->filled) {
        struct span *span = from->bins[__builtin_ctzll(from->filled)];
        leave(span);
        stock_add(into, span, NULL);
    }
}

static struct span *best_in(struct span *first, int64_t size, int most) {
    struct span *best = NULL;
    for (struct span *span = first; span && most-- && !(best && best->size == size);
         span = span->next)
        if (span->size >= size && (!best || span->size < best->size)) best = span;
    return best;
}

struct span *stock_find(const struct stock *stock, int64_t size) {
    enum { LOOKED_AT = 32 };
    int bin = bin_of(size);
    struct span *best = best_in(stock->bins[bin], size, LOOKED_AT);
    uint64_t larger = stock->filled >> bin >> 1;
    if (best || !larger) return best ? best : best_in(stock->bins[bin], size, -1);
    return best_in(stock->bins[bin + 1 + __builtin_ctzll(larger)], size, LOOKED_AT);
}

/* The span keeps the lower part. */
static struct span *split(struct span *span, CUdeviceptr address) {
    struct span *upper = malloc(sizeof *upper);
    if (!upper) return NULL;
    int64_t lower = (int64_t)(address - span->address);
    *upper =
        (struct span){address, span->size - lower, .segment = span->segment, span, span->above};
    if (span->above) span->above->below = upper;
    span->above = upper;
    span->size = lower;
    return upper;
}

struct span *span_cut(struct span *span, CUdeviceptr address, int64_t size) {
    struct stock *stock = span->stock;
    leave(span);
    struct span *part = address > span->address ? split(span, address) : span;
    if (part != span) enter(stock, span);
    if (!part || part->size == size) return part;
    struct span *rest = split(part, address + size);
    enter(stock, rest ? rest : part);
    return rest ? part : NULL;
}
