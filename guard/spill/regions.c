#include "regions.h"

#include <pthread.h>
#include <stdlib.h>

#include "../ledger.h"
#include "../loader.h"
#include "../records.h"
#include "../spill.h"
#include "listener.h"

#define CHUNK (128 * MIB)
/* Code and stacks grow unseen, and turn memory that was within the request into borrowed. */
#define MARGIN (1024 * MIB)

enum { PINNED = 1, LOCATION_HOST_NUMA = 3, READ = 1, READ_WRITE = 3, NOT_SUPPORTED = 801 };

struct region {
    CUdeviceptr address;
    size_t size; /* as the program asked for it */
    size_t count;
    struct chunk chunks[];
};

struct chunk *newest_chunk;
CUcontext _Atomic chunks_context;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void forget_chunks(void) {
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    newest_chunk = NULL;
    chunks_context = NULL;
}

IN_FORKED_CHILD(forget_chunks)

void chunks_lock(void) { pthread_mutex_lock(&lock); }
void chunks_unlock(void) { pthread_mutex_unlock(&lock); }

CUresult allow(CUdeviceptr address, int64_t size, bool writing) {
    int access[] = {LOCATION_DEVICE, tenant.devices[GPU], writing ? READ_WRITE : READ};
    return cuda()->cuMemSetAccess(address, size, access, 1);
}

CUresult map_memory(struct backing backing, int64_t size) {
    CUresult result = cuda()->cuMemMap(backing.address, size, 0, backing.handle, 0);
    if (result == CUDA_SUCCESS && (result = allow(backing.address, size, true)) != CUDA_SUCCESS)
        cuda()->cuMemUnmap(backing.address, size);
    return result;
}

static CUresult create(struct backing *backing, int64_t size, bool on_host) {
    enum { HOST_NUMA_ID = 134 };
    int node = 0;
    if (on_host) cuda()->cuDeviceGetAttribute(&node, HOST_NUMA_ID, tenant.devices[GPU]);
    struct placement properties[2] = {{PINNED, 0, on_host ? LOCATION_HOST_NUMA : LOCATION_DEVICE,
                                       on_host ? (int)max(0, node) : tenant.devices[GPU]}};
    CUresult result = cuda()->cuMemCreate(&backing->handle, size, properties, 0);
    if (result == CUDA_SUCCESS && (result = map_memory(*backing, size)) != CUDA_SUCCESS)
        cuda()->cuMemRelease(backing->handle);
    return result;
}

static void destroy(struct backing backing, int64_t size) {
    cuda()->cuMemUnmap(backing.address, size);
    cuda()->cuMemRelease(backing.handle);
}

void backing_release(struct backing backing, int64_t size) {
    if (!backing.address) return;
    destroy(backing, size);
    cuda()->cuMemAddressFree(backing.address, size);
}

CUresult chunk_make_spare(struct chunk *chunk) {
    if (chunk->spare.address) return CUDA_SUCCESS;
    struct backing spare;
    CUresult result = cuda()->cuMemAddressReserve(&spare.address, chunk->size, 0, 0, 0);
    if (result != CUDA_SUCCESS) return result;
    if ((result = create(&spare, chunk->size, !chunk->on_host)) != CUDA_SUCCESS) {
        cuda()->cuMemAddressFree(spare.address, chunk->size);
        return result;
    }
    chunk->spare = spare;
    if (!chunk->on_host) ledger_add(GPU, SPARE, chunk->size);
    return CUDA_SUCCESS;
}

struct backing chunk_take_spare(struct chunk *chunk) {
    struct backing spare = chunk->spare;
    if (spare.address && !chunk->on_host) ledger_add(GPU, SPARE, -chunk->size);
    chunk->spare.address = 0;
    return spare;
}

static CUresult add_chunk(struct region *region, CUdeviceptr address, int64_t size) {
    struct chunk *chunk = &region->chunks[region->count];
    *chunk = (struct chunk){.memory.address = address, .size = size, .older = newest_chunk};
    CUresult result = create(&chunk->memory, size, false);
    if (result != CUDA_SUCCESS) return result;
    if (newest_chunk) newest_chunk->newer = chunk;
    newest_chunk = chunk;
    region->count++;
    ledger_add(GPU, SPILLABLE, size);
    return CUDA_SUCCESS;
}

static void remove_chunk(struct chunk *chunk) {
    backing_release(chunk_take_spare(chunk), chunk->size);
    destroy(chunk->memory, chunk->size);
    if (chunk->on_host) { /* the caller releases the whole size from ALLOCATED */
        ledger_add(GPU, ALLOCATED, chunk->size);
        ledger_add(GPU, SPILLED, -chunk->size);
    } else if (!chunk->pinned) {
        ledger_add(GPU, SPILLABLE, -chunk->size);
    }
    if (chunk->older) chunk->older->newer = chunk->newer;
    if (chunk->newer) chunk->newer->older = chunk->older;
    else newest_chunk = chunk->older;
}

static void free_region(struct region *region) {
    while (region->count) remove_chunk(&region->chunks[--region->count]);
    cuda()->cuMemAddressFree(region->address, round_up(region->size, PAGE));
    free(region);
    if (!newest_chunk) chunks_context = NULL;
}

static CUresult allocate_region(CUdeviceptr *address, size_t size) {
    int64_t bytes = round_up(size, PAGE);
    struct region *region = calloc(1, sizeof *region + (bytes / CHUNK + 1) * sizeof(struct chunk));
    if (!region) return CUDA_OUT_OF_MEMORY;
    region->size = size;
    CUresult result = cuda()->cuMemAddressReserve(&region->address, bytes, 0, 0, 0);
    for (int64_t at = 0; at < bytes && result == CUDA_SUCCESS; at += CHUNK)
        result = add_chunk(region, region->address + at, min(CHUNK, bytes - at));
    records_lock();
    struct record record = {.key = region->address, .space = REGIONS, .owner = (uintptr_t)region};
    if (result == CUDA_SUCCESS && !records_add(record)) result = CUDA_OUT_OF_MEMORY;
    records_unlock();
    if (result == CUDA_SUCCESS) *address = region->address;
    else free_region(region);
    return result;
}

static bool may_be_borrowed(int gpu, size_t size) {
    return gpu == GPU && tenant.terms->gpu_count == 1 && size > MIB &&
           ledger_usage(GPU).total > share_of(GPU)->request - MARGIN;
}

CUresult spill_allocate(int gpu, CUdeviceptr *address, size_t size) {
    if (!address || !may_be_borrowed(gpu, size)) return cuda()->cuMemAlloc_v2(address, size);
    CUcontext context = (CUcontext)current_context();
    CUresult result = NOT_SUPPORTED;
    chunks_lock();
    if (!chunks_context) chunks_context = context;
    if (chunks_context == context) result = allocate_region(address, size);
    chunks_unlock();
    if (result == CUDA_SUCCESS) listener_start();
    bool settled = result == CUDA_SUCCESS || result == CUDA_OUT_OF_MEMORY;
    return settled ? result : cuda()->cuMemAlloc_v2(address, size);
}

static struct region *take_region(CUdeviceptr address) {
    records_lock();
    struct record *record = records_find(REGIONS, address);
    struct region *region = record ? (struct region *)record->owner : NULL;
    if (record) records_remove(record);
    records_unlock();
    return region;
}

bool spill_free(CUdeviceptr address, CUresult *result) {
    struct region *region = take_region(address);
    if (!region) return false;
    /* Programs count on cuMemFree waiting for the work that uses the memory. */
    CUcontext context = chunks_context;
    cuda()->cuCtxPushCurrent_v2(context);
    cuda()->cuCtxSynchronize();
    chunks_lock();
    free_region(region);
    chunks_unlock();
    cuda()->cuCtxPopCurrent_v2(&context);
    *result = CUDA_SUCCESS;
    return true;
}

void spill_free_all_of(CUcontext context) {
    chunks_lock();
    /* A region's first chunk is its oldest, and has its address. */
    for (struct chunk *chunk = newest_chunk; chunk && context == chunks_context;) {
        struct region *region = take_region(chunk->memory.address);
        chunk = chunk->older;
        if (region) free_region(region);
    }
    chunks_unlock();
}

/* With the lock held. For the rare calls below, a walk is fast enough. */
static struct region *region_around(CUdeviceptr address) {
    struct chunk *chunk = newest_chunk;
    while (chunk && address - chunk->memory.address >= (uint64_t)chunk->size) chunk = chunk->older;
    struct record *record = NULL;
    records_lock();
    for (; chunk && !record; chunk = chunk->older)
        record = records_find(REGIONS, chunk->memory.address);
    struct region *region = record ? (struct region *)record->owner : NULL;
    records_unlock();
    return region;
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *size, CUdeviceptr address) {
    chunks_lock();
    struct region *region = region_around(address);
    if (region && base) *base = region->address;
    if (region && size) *size = region->size;
    chunks_unlock();
    return region ? CUDA_SUCCESS : cuda()->cuMemGetAddressRange_v2(base, size, address);
}

CUresult cuIpcGetMemHandle(void *handle, CUdeviceptr address) {
    chunks_lock();
    bool can_move = region_around(address);
    chunks_unlock();
    if (!can_move) return cuda()->cuIpcGetMemHandle(handle, address);
    complain("legacy CUDA IPC cannot share memory that may be spilled; raise the request, or set "
             "on-reclaim to suspend or terminate");
    return NOT_SUPPORTED;
}

/* The range goes to another device, whose writes the gate cannot stop. */
CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr address, size_t size, int type,
                                       unsigned long long flags) {
    chunks_lock();
    struct region *region = region_around(address);
    for (size_t i = 0; region && i < region->count; i++) {
        struct chunk *chunk = &region->chunks[i];
        if (!chunk->pinned && !chunk->on_host) ledger_add(GPU, SPILLABLE, -chunk->size);
        chunk->pinned = true;
    }
    chunks_unlock();
    return cuda()->cuMemGetHandleForAddressRange(handle, address, size, type, flags);
}
