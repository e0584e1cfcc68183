/* Virtual-memory allocations. One lives until its handle is released and its last mapping is gone:
 * llama.cpp, for one, releases the handle as soon as it has mapped it.
 *
 * The driver reuses a handle or an address at once, maybe for another thread. So each call finds
 * its allocation before the driver does anything, and holds on to it by pointer. */
#include <stdlib.h>

#include "accounting/ledger.h"
#include "accounting/records.h"

/* NOLINTBEGIN(clang-analyzer-unix.Malloc): it does not see that a record keeps its details */

struct physical {
    CUhandle handle;
    int gpu;
    int64_t bytes;
    int references; /* under the records' lock */
};

struct mapping {
    CUdeviceptr address;
    size_t size;
    struct physical *memory; /* NULL if it is not charged, as when it was imported */
    struct mapping *next;    /* among those that one call unmaps */
};

static struct physical *find(CUhandle handle, int more_references) {
    records_lock();
    struct record *record = records_find(HANDLES, handle);
    struct physical *memory = record ? record->details : NULL;
    if (memory) memory->references += more_references;
    records_unlock();
    return memory;
}

static void drop_reference(struct physical *memory) {
    if (!memory) return;
    records_lock();
    bool is_last = --memory->references == 0;
    struct record *record = is_last ? records_find(HANDLES, memory->handle) : NULL;
    if (record && record->details == memory) records_remove(record);
    records_unlock();
    if (!is_last) return;
    ledger_release(memory->gpu, ALLOCATED, memory->bytes);
    free(memory);
}

/* A record that is in the way is of memory that the driver has freed already. */
static void keep(const struct attempt *attempt, CUhandle handle) {
    struct physical *memory = malloc(sizeof *memory);
    if (memory) *memory = (struct physical){handle, attempt->gpu, attempt->bytes, 1};
    records_lock();
    struct record *stale = records_find(HANDLES, handle);
    if (stale) records_remove(stale);
    bool is_kept =
        memory && records_add((struct record){.key = handle, .space = HANDLES, .details = memory});
    records_unlock();
    if (is_kept) return;
    ledger_release(attempt->gpu, ALLOCATED, attempt->bytes); /* NVML will still count it */
    free(memory);
}

CUresult cuMemCreate(CUhandle *handle, size_t size, const struct allocation_properties *properties,
                     unsigned long long flags) {
    int gpu = properties ? gpu_of_location(&properties->placement.location) : NO_GPU;
    struct attempt attempt = {.gpu = gpu, .kind = ALLOCATED, .bytes = round_up(size, 1)};
    while (attempt_next(&attempt))
        attempt.result = real()->cuMemCreate(handle, size, properties, flags);
    if (attempt.result == CUDA_SUCCESS && gpu >= 0) keep(&attempt, *handle);
    return attempt.result;
}

CUresult cuMemRelease(CUhandle handle) {
    struct physical *memory = find(handle, 0);
    bool is_counted = memory && ledger_begin();
    CUresult result = real()->cuMemRelease(handle);
    if (result == CUDA_SUCCESS) drop_reference(memory);
    if (is_counted) ledger_end();
    return result;
}

CUresult cuMemRetainAllocationHandle(CUhandle *handle, void *address) {
    CUresult result = real()->cuMemRetainAllocationHandle(handle, address);
    if (result == CUDA_SUCCESS) find(*handle, 1);
    return result;
}

static void drop_mapping(struct mapping *mapping) {
    drop_reference(mapping->memory);
    free(mapping);
}

static void keep_mapping(struct mapping *mapping) {
    records_lock();
    bool is_kept = records_add(
        (struct record){.key = mapping->address, .space = MAPPINGS, .details = mapping});
    records_unlock();
    if (!is_kept) drop_mapping(mapping);
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, CUhandle handle,
                  unsigned long long flags) {
    struct mapping *mapping = malloc(sizeof *mapping);
    if (!mapping) return CUDA_ERROR_OUT_OF_MEMORY;
    *mapping = (struct mapping){.address = address, .size = size, .memory = find(handle, 1)};
    CUresult result = real()->cuMemMap(address, size, offset, handle, flags);
    if (result == CUDA_SUCCESS) keep_mapping(mapping);
    else drop_mapping(mapping);
    return result;
}

static struct mapping *take_mappings(CUdeviceptr address, size_t size, bool *any_is_charged) {
    enum { MOST_EMPTY_PAGES = 1 << 20 }; /* the size may be absurd */
    struct mapping *taken = NULL;
    records_lock();
    for (size_t offset = 0, empty = 0; offset < size && empty < MOST_EMPTY_PAGES;) {
        struct record *record = records_find(MAPPINGS, address + offset);
        struct mapping *mapping = record ? record->details : NULL;
        offset += mapping ? mapping->size : PAGE;
        empty += !mapping;
        if (!mapping) continue;
        records_remove(record);
        *any_is_charged |= mapping->memory != NULL;
        mapping->next = taken;
        taken = mapping;
    }
    records_unlock();
    return taken;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
    bool any_is_charged = false;
    struct mapping *taken = take_mappings(address, size, &any_is_charged);
    bool is_counted = any_is_charged && ledger_begin();
    CUresult result = real()->cuMemUnmap(address, size);
    for (struct mapping *next; taken; taken = next) {
        next = taken->next;
        if (result == CUDA_SUCCESS) drop_mapping(taken);
        else keep_mapping(taken);
    }
    if (is_counted) ledger_end();
    return result;
}

/* NOLINTEND(clang-analyzer-unix.Malloc) */
