/* Virtual-memory allocations. One lives until its handle is released and its last mapping is gone:
 * llama.cpp, for one, releases the handle as soon as it has mapped it.
 *
 * The driver reuses a handle or an address at once, maybe for another thread. So each call finds
 * its allocation before the driver does anything, and holds on to it by pointer.
 *
 * Where memory can move, the program gets a handle of our own, which stands for a block. */
#include "memory/virtual.h"

#include <stdlib.h>

#include "accounting/ledger.h"
#include "accounting/records.h"
#include "moving/atlas.h"
#include "moving/pinning.h"

/* NOLINTBEGIN(clang-analyzer-unix.Malloc): it does not see that a record keeps its details */

struct physical {
    CUhandle handle;
    int gpu;
    int64_t bytes;
    int references; /* under the records' lock */
    struct block *block;
};

struct use {
    struct mapping mapping;  /* with no block, only its address and size */
    struct physical *memory; /* NULL if it is not charged, as when it was imported */
    struct use *next;        /* among those that one call unmaps */
};

static struct physical *find(CUhandle handle, int more_references) {
    records_lock();
    struct record *record = records_find(HANDLES, handle);
    struct physical *memory = record ? record->details : NULL;
    if (memory) memory->references += more_references;
    records_unlock();
    return memory;
}

struct block *block_of_handle(CUhandle handle) {
    struct physical *memory = find(handle, 0);
    return memory ? memory->block : NULL;
}

static void drop_reference(struct physical *memory) {
    if (!memory) return;
    records_lock();
    bool is_last = --memory->references == 0;
    struct record *record = is_last ? records_find(HANDLES, memory->handle) : NULL;
    if (record && record->details == memory) records_remove(record);
    records_unlock();
    if (!is_last) return;
    if (memory->block) block_retire(memory->block);
    if (memory->block) block_destroy(memory->block);
    ledger_release(memory->gpu, ALLOCATED, memory->bytes);
    free(memory);
}

/* A record that is in the way is of memory that the driver has freed already. */
static bool keep(const struct attempt *attempt, CUhandle handle, struct block *block) {
    struct physical *memory = malloc(sizeof *memory);
    if (memory) *memory = (struct physical){handle, attempt->gpu, attempt->bytes, 1, block};
    records_take(HANDLES, handle);
    if (memory && records_put(HANDLES, handle, memory)) return true;
    if (block) block_retire(block);
    if (block) block_destroy(block);
    ledger_release(attempt->gpu, ALLOCATED, attempt->bytes); /* NVML counts what is left */
    free(memory);
    return false;
}

/* Tiles of arrays and compressed memory have no like on the host. */
static bool can_move(const struct attempt *attempt, const struct allocation_properties *wanted) {
    return attempt->gpu >= 0 && attempt->bytes && attempt->bytes % PAGE == 0 && !wanted->usage &&
           !wanted->compression && wanted->placement.location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
           wanted->placement.allocation_type == CU_MEM_ALLOCATION_TYPE_PINNED &&
           blocks_may_be_made();
}

CUresult cuMemCreate(CUhandle *handle, size_t size, const struct allocation_properties *properties,
                     unsigned long long flags) {
    if (!handle) return real()->cuMemCreate(handle, size, properties, flags);
    int gpu = properties ? gpu_of_location(&properties->placement.location) : NO_GPU;
    struct attempt attempt = {.gpu = gpu, .kind = ALLOCATED, .bytes = round_up(size, 1)};
    struct block *block = NULL;
    attempt.may_overflow = !flags && can_move(&attempt, properties);
    while (attempt_next(&attempt))
        attempt.result = attempt.may_overflow
                             ? block_create(&block, &attempt, properties)
                             : real()->cuMemCreate(handle, size, properties, flags);
    if (attempt.result != CUDA_SUCCESS || gpu < 0) return attempt.result;
    if (block) *handle = (uintptr_t)block;
    return keep(&attempt, *handle, block) || !block ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemRelease(CUhandle handle) {
    struct physical *memory = find(handle, 0);
    bool is_counted = memory && ledger_begin();
    CUresult result = memory && memory->block ? CUDA_SUCCESS : real()->cuMemRelease(handle);
    if (result == CUDA_SUCCESS) drop_reference(memory);
    if (is_counted) ledger_end();
    return result;
}

/* Libraries tell plain memory from mapped by this call's failure. */
CUresult cuMemRetainAllocationHandle(CUhandle *handle, void *address) {
    if (!handle) return real()->cuMemRetainAllocationHandle(handle, address);
    struct mapping *mapping = mapping_at((uintptr_t)address);
    if (mapping && mapping->origin != MAPPED_BY_PROGRAM) return CUDA_ERROR_INVALID_VALUE;
    if (mapping) *handle = (uintptr_t)mapping->block;
    CUresult result = mapping ? CUDA_SUCCESS : real()->cuMemRetainAllocationHandle(handle, address);
    if (result == CUDA_SUCCESS) find(*handle, 1);
    return result;
}

CUresult cuMemGetAllocationPropertiesFromHandle(struct allocation_properties *properties,
                                                CUhandle handle) {
    struct block *block = block_of_handle(handle);
    if (!block) return real()->cuMemGetAllocationPropertiesFromHandle(properties, handle);
    if (properties) *properties = block->properties;
    return properties ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static void drop_use(struct use *use) {
    drop_reference(use->memory);
    free(use);
}

static void keep_use(struct use *use) {
    if (!records_put(MAPPINGS, use->mapping.address, use) && !use->mapping.block) drop_use(use);
}

/* What the driver makes of a part of a handle is left to it. */
static CUresult map_block(struct mapping *mapping, struct block *block) {
    mapping->block = block;
    bool is_whole = !mapping->offset && mapping->size == block->size;
    return (is_whole ? CUDA_SUCCESS : pin(block, true)) ?: mapping_make(mapping);
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, CUhandle handle,
                  unsigned long long flags) {
    struct use *use = malloc(sizeof *use);
    if (!use) return CUDA_ERROR_OUT_OF_MEMORY;
    *use = (struct use){{.address = address, .size = (int64_t)size, .offset = (int64_t)offset},
                        .memory = find(handle, 1)};
    struct block *block = use->memory ? use->memory->block : NULL;
    CUresult result = !block  ? real()->cuMemMap(address, size, offset, handle, flags)
                      : flags ? CUDA_ERROR_INVALID_VALUE
                              : map_block(&use->mapping, block);
    if (result == CUDA_SUCCESS) keep_use(use);
    else drop_use(use);
    return result;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const struct access *changes,
                        size_t count) {
    CUresult result = real()->cuMemSetAccess(address, size, changes, count);
    bool are_for_devices = true;
    for (CUdeviceptr at = address; result == CUDA_SUCCESS && at - address < size;) {
        struct mapping *mapping = mapping_at(at);
        at = mapping ? mapping->address + mapping->size : at + PAGE;
        if (mapping) are_for_devices &= rights_change(&mapping->rights, changes, count);
    }
    return are_for_devices ? result : pin_range(address, size, false);
}

static struct use *take_uses(CUdeviceptr address, size_t size, bool *any_is_charged) {
    enum { MOST_EMPTY_PAGES = 1 << 20 }; /* the size may be absurd */
    struct use *taken = NULL;
    for (size_t offset = 0, empty = 0; offset < size && empty < MOST_EMPTY_PAGES;) {
        struct use *use = records_take(MAPPINGS, address + offset);
        offset += use ? use->mapping.size : PAGE;
        empty += !use;
        if (!use) continue;
        *any_is_charged |= use->memory != NULL;
        use->next = taken;
        taken = use;
    }
    return taken;
}

/* The driver would let it go, since the cut may fall between two chunks. */
static bool cuts_a_block(CUdeviceptr address, size_t size) {
    const struct mapping *first = mapping_at(address), *last = mapping_at(address + size - 1);
    return (first && first->address != address) ||
           (last && last->address + last->size != address + size);
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
    if (cuts_a_block(address, size)) return CUDA_ERROR_INVALID_VALUE;
    bool any_is_charged = false;
    struct use *taken = take_uses(address, size, &any_is_charged);
    bool is_counted = any_is_charged && ledger_begin();
    CUresult result = real()->cuMemUnmap(address, size);
    for (struct use *next; taken; taken = next) {
        next = taken->next;
        if (result == CUDA_SUCCESS && taken->mapping.block) mapping_forget(&taken->mapping);
        if (result == CUDA_SUCCESS) drop_use(taken);
        else keep_use(taken);
    }
    if (is_counted) ledger_end();
    return result;
}

/* NOLINTEND(clang-analyzer-unix.Malloc) */
