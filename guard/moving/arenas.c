#include "moving/arenas.h"

#include <stdlib.h>

#include "accounting/ledger.h"
#include "accounting/records.h"
#include "gate/captures.h"
#include "heat/marks.h"
#include "memory/pools.h"
#include "moving/atlas.h"
#include "moving/lanes.h"
#include "moving/segments.h"

enum { ALIGNMENT = 512, BUSY_TICKS = 2000 / TICK_MS };

struct figure {
    int64_t now, high;
};

/* Never freed, so the list is read with no lock. */
static struct arena {
    CUpool _Atomic pool; /* NULL once that is destroyed */
    int gpu;
    _Atomic int64_t threshold;
    struct lanes lanes;
    struct rights rights;
    struct segment *segments;
    struct figure reserved, used;
    struct arena *next;
} *_Atomic arenas;

static struct lock arenas_lock;
static _Atomic uint32_t ticks = BUSY_TICKS + 1;

static void forget_arenas(void) {
    arenas_lock = (struct lock){0};
    arenas = NULL;
}
IN_FORKED_CHILD(forget_arenas)

static struct arena *find(CUpool pool) {
    struct arena *arena = pool ? arenas : NULL;
    while (arena && arena->pool != pool) arena = arena->next;
    return arena;
}

struct arena *arena_of(CUpool pool, int gpu) {
    struct arena *arena = find(pool);
    if (arena) return arena;
    lock(&arenas_lock);
    if (!(arena = find(pool)) && (arena = calloc(1, sizeof *arena))) {
        *arena = (struct arena){pool, gpu, .next = arenas};
        arena->rights.of[device_of(gpu)] = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        arenas = arena;
    }
    unlock(&arenas_lock);
    return arena;
}

static void count(struct figure *figure, int64_t change) {
    figure->now += change;
    figure->high = max(figure->high, figure->now);
}

static CUresult grow(struct arena *arena, int64_t size, bool only_if_easy, struct span **span) {
    struct segment *segment = NULL;
    struct attempt attempt = {.gpu = arena->gpu,
                              .kind = ALLOCATED,
                              .bytes = round_up(size, SLAB_SIZE),
                              .only_if_easy = only_if_easy,
                              .may_overflow = true};
    while (attempt_next(&attempt))
        attempt.result = segment_create(&segment, &attempt, &arena->rights);
    if (!segment) return attempt.result;
    lock(&arena->lanes.lock);
    segment->arena = arena;
    segment->next = arena->segments;
    arena->segments = segment;
    count(&arena->reserved, attempt.bytes);
    stock_add(&arena->lanes.ready, segment->lowest, NULL);
    *span = span_cut(segment->lowest, segment->address, size);
    unlock(&arena->lanes.lock);
    return *span ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static struct slab *slab_at(struct segment *segment, CUdeviceptr address) {
    return &segment->slabs[(address - segment->address) / SLAB_SIZE];
}

/* The slabs of a span that is free for all. */
static void cut_slabs(struct arena *arena, struct span *span, int64_t kept, bool spares_busy,
                      struct slab **cut) {
    struct segment *segment = span->segment;
    CUdeviceptr start = span->address;
    /* From the top, so that the span stays what lies below. */
    for (int64_t end = (int64_t)(start + span->size - segment->address) / SLAB_SIZE; end--;) {
        struct slab *slab = &segment->slabs[end];
        if (slab->mapping.address < start || arena->reserved.now - SLAB_SIZE < kept) return;
        if (spares_busy && ticks - slab->reused_at <= BUSY_TICKS) continue;
        if (!span_cut(span, slab->mapping.address, SLAB_SIZE)) return;
        count(&arena->reserved, -SLAB_SIZE);
        slab->next = *cut;
        *cut = slab;
    }
}

static void give_back(struct arena *arena, struct slab *slab) {
    struct segment *segment = slab->mapping.owner;
    slab_destroy(slab);
    lock(&arena->lanes.lock);
    bool is_last = --segment->living == 0;
    struct segment **link = &arena->segments;
    while (is_last && *link != segment) link = &(*link)->next;
    if (is_last) *link = segment->next;
    unlock(&arena->lanes.lock);
    if (is_last) segment_destroy(segment);
}

static void trim(struct arena *arena, int64_t kept, bool spares_busy) {
    struct slab *cut = NULL;
    lock(&arena->lanes.lock);
    bool may_give = arena->reserved.now - SLAB_SIZE >= max(kept, arena->used.now);
    unlock(&arena->lanes.lock);
    if (!may_give) return;
    lanes_settle(&arena->lanes, false);
    lock(&arena->lanes.lock);
    for (struct segment *segment = arena->segments; segment; segment = segment->next)
        for (struct span *span = segment->lowest, *above; span; span = above) {
            above = span->above;
            if (span->stock == &arena->lanes.ready) cut_slabs(arena, span, kept, spares_busy, &cut);
        }
    unlock(&arena->lanes.lock);
    if (!cut) return;
    ledger_begin();
    for (struct slab *next; cut; cut = next) {
        next = cut->next;
        give_back(arena, cut);
    }
    ledger_end();
}

void arenas_trim(int gpu, enum trim how) {
    if (!arenas) return;
    struct driver *caller = current_driver; /* which may be NVML */
    current_driver = blocks_driver();
    for (struct arena *arena = arenas; arena; arena = arena->next)
        if (arena->gpu == gpu)
            trim(arena, how == TO_THRESHOLD || how == ONCE_LONG_IDLE ? arena->threshold : 0,
                 how == LONG_IDLE || how == ONCE_LONG_IDLE);
    current_driver = caller;
}

void arenas_tick(void) {
    ticks++;
    for (int gpu = 0; gpu < gpu_count(); gpu++) arenas_trim(gpu, ONCE_LONG_IDLE);
}

/* From what is at hand, then by a growth that harms nobody, and last at any cost. */
static CUresult obtain(struct arena *arena, uint64_t stream, int64_t size, struct span **span,
                       bool *is_new) {
    struct lanes *lanes = &arena->lanes;
    lanes_settle(lanes, false);
    if ((*span = lanes_take(lanes, stream, size))) return CUDA_SUCCESS;
    CUresult result = grow(arena, size, true, span);
    *is_new = true;
    if (result != CUDA_ERROR_OUT_OF_MEMORY) return result;
    lanes_settle(lanes, true);
    *is_new = !(*span = lanes_take(lanes, stream, size));
    if (*span) return CUDA_SUCCESS;
    trim(arena, 0, false);
    return grow(arena, size, false, span);
}

static void free_now(struct span *span) {
    struct arena *arena = span->segment->arena;
    lock(&arena->lanes.lock);
    count(&arena->used, -span->size);
    stock_add(&arena->lanes.ready, span, NULL);
    unlock(&arena->lanes.lock);
}

CUresult arena_allocate(struct arena *arena, CUdeviceptr *address, size_t size, CUstream stream) {
    unsigned long long id;
    CUresult result = real()->cuStreamGetId(stream, &id);
    if (result != CUDA_SUCCESS) return result;
    bool is_new = false;
    struct span *span = lanes_take(&arena->lanes, id, round_up(size, ALIGNMENT));
    if (!span) result = obtain(arena, id, round_up(size, ALIGNMENT), &span, &is_new);
    if (result != CUDA_SUCCESS) return result;
    lock(&arena->lanes.lock);
    span->asked = size;
    count(&arena->used, span->size);
    struct slab *last = slab_at(span->segment, span->address + span->size - 1);
    for (struct slab *slab = slab_at(span->segment, span->address); slab <= last && !is_new; slab++)
        slab->reused_at = ticks;
    unlock(&arena->lanes.lock);
    *address = span->address;
    if (records_put(SPANS, span->address, span)) return CUDA_SUCCESS;
    return CUDA_ERROR_OUT_OF_MEMORY; /* the span is lost, since other work may still be using it */
}

static struct span *take_used(CUdeviceptr address) {
    return arenas && mapping_at(address) ? records_take(SPANS, address) : NULL;
}

bool arenas_free_now(CUdeviceptr address) {
    struct span *span = take_used(address);
    if (span) free_now(span);
    return span;
}

bool arenas_free(CUdeviceptr address, CUstream stream, CUresult *result) {
    struct span *span = take_used(address);
    if (!span) return false;
    struct arena *arena = span->segment->arena;
    int64_t size = span->size;
    /* A graph can free only what a graph has allocated. */
    *result = captures_are_on() && stream_is_capturing(stream)
                  ? CUDA_ERROR_INVALID_VALUE
                  : lanes_free(&arena->lanes, span, stream);
    if (*result != CUDA_SUCCESS) records_put(SPANS, address, span);
    lock(&arena->lanes.lock);
    if (*result == CUDA_SUCCESS) count(&arena->used, -size);
    unlock(&arena->lanes.lock);
    return true;
}

void arenas_forget_pool(CUpool pool) {
    struct arena *arena = find(pool);
    if (!arena) return;
    arena->pool = NULL;
    arena->threshold = 0;
    trim(arena, 0, false);
}

void arenas_forget_context(CUcontext context) {
    for (struct arena *arena = arenas; arena; arena = arena->next)
        lanes_forget_context(&arena->lanes, context);
}

CUpool arenas_pool_of(const struct mapping *mapping) {
    return ((struct segment *)mapping->owner)->arena->pool;
}

struct range arenas_allocation_around(const struct mapping *mapping, CUdeviceptr address) {
    struct segment *segment = mapping->owner;
    lock(&segment->arena->lanes.lock);
    struct span *span = segment->lowest;
    while (span->address + span->size <= address) span = span->above;
    struct range range = {span->address, span->stock ? 0 : span->asked};
    unlock(&segment->arena->lanes.lock);
    return range;
}

CUresult cuMemPoolTrimTo(CUpool pool, size_t kept) {
    struct arena *arena = find(pool);
    if (arena) trim(arena, round_up(kept, 1), false);
    return real()->cuMemPoolTrimTo(pool, kept);
}

static int64_t *figure_named(struct arena *arena, int attribute) {
    switch (arena ? attribute : 0) {
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT: return &arena->reserved.now;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH: return &arena->reserved.high;
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT: return &arena->used.now;
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH: return &arena->used.high;
    default: return NULL;
    }
}

CUresult cuMemPoolGetAttribute(CUpool pool, int attribute, void *value) {
    CUresult result = real()->cuMemPoolGetAttribute(pool, attribute, value);
    struct arena *arena = find(pool);
    int64_t *figure = result == CUDA_SUCCESS ? figure_named(arena, attribute) : NULL;
    if (!figure) return result;
    trim(arena, arena->threshold, false);
    lock(&arena->lanes.lock);
    *(uint64_t *)value += *figure;
    unlock(&arena->lanes.lock);
    return result;
}

/* What is set before a pool's first allocation must be there for it too. */
static struct arena *arena_to_set(CUresult result, CUpool pool) {
    struct pool_place place = result == CUDA_SUCCESS ? place_of_pool(pool) : (struct pool_place){0};
    return place.can_move && blocks_may_be_made() ? arena_of(pool, place.gpu) : NULL;
}

CUresult cuMemPoolSetAttribute(CUpool pool, int attribute, void *value) {
    CUresult result = real()->cuMemPoolSetAttribute(pool, attribute, value);
    struct arena *arena = arena_to_set(result, pool);
    if (!arena) return result;
    lock(&arena->lanes.lock);
    if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        arena->threshold = round_up(*(uint64_t *)value, 1);
    if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH) arena->reserved.high = arena->reserved.now;
    if (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH) arena->used.high = arena->used.now;
    unlock(&arena->lanes.lock);
    return result;
}

static bool is_of_arena(const struct mapping *mapping, const void *arena) {
    return mapping->origin == FROM_POOL && ((struct segment *)mapping->owner)->arena == arena;
}

CUresult cuMemPoolSetAccess(CUpool pool, const struct access *changes, size_t count) {
    CUresult result = real()->cuMemPoolSetAccess(pool, changes, count);
    struct arena *arena = arena_to_set(result, pool);
    if (!arena) return result;
    lock(&arena->lanes.lock);
    rights_change(&arena->rights, changes, count);
    unlock(&arena->lanes.lock);
    mappings_give_rights(&arena->rights, is_of_arena, arena);
    return result;
}
