#include "memory/chunks.h"

#include "accounting/ledger.h"

static struct lock list_lock;
static struct chunk *newest, *visited;

static void forget_chunks(void) {
    list_lock = (struct lock){0};
    newest = visited = NULL;
}
IN_FORKED_CHILD(forget_chunks)

static void count(enum kind kind, int64_t bytes) { ledger_add(SPILLING_GPU, kind, bytes); }

static CUresult allow(CUdeviceptr address, int64_t size, int flags) {
    struct access access = {{CU_MEM_LOCATION_TYPE_DEVICE, {device_of(SPILLING_GPU)}}, flags};
    return real()->cuMemSetAccess(address, size, &access, 1);
}

static bool unmap(CUdeviceptr address, int64_t size) {
    return checked(real()->cuMemUnmap(address, size), "unmap memory");
}

static bool release(CUhandle handle) {
    return checked(real()->cuMemRelease(handle), "release memory");
}

static void free_addresses(CUdeviceptr address, int64_t size) {
    checked(real()->cuMemAddressFree(address, size), "free addresses");
}

static CUresult map(CUhandle handle, CUdeviceptr address, int64_t size) {
    CUresult result = real()->cuMemMap(address, size, 0, handle, 0);
    if (result != CUDA_SUCCESS) return result;
    result = allow(address, size, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    if (result != CUDA_SUCCESS) unmap(address, size);
    return result;
}

static struct location location_of(bool on_host) {
    CUdevice device = device_of(SPILLING_GPU);
    if (!on_host) return (struct location){CU_MEM_LOCATION_TYPE_DEVICE, {device}};
    int node = 0;
    real()->cuDeviceGetAttribute(&node, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, device);
    return (struct location){CU_MEM_LOCATION_TYPE_HOST_NUMA, {(int)max(0, node)}};
}

static CUresult create(CUhandle *handle, CUdeviceptr address, int64_t size, bool on_host) {
    struct allocation_properties properties = {
        .placement = {CU_MEM_ALLOCATION_TYPE_PINNED, 0, location_of(on_host)}};
    CUresult result = real()->cuMemCreate(handle, size, &properties, 0);
    if (result != CUDA_SUCCESS) return result;
    result = map(*handle, address, size);
    if (result != CUDA_SUCCESS) release(*handle);
    return result;
}

CUresult chunk_create(struct chunk *chunk) {
    return create(&chunk->handle, chunk->address, chunk->size, false);
}

/* What the driver will not take back stays in NVML's figure, and so in the tenant's count. */
void chunk_destroy(struct chunk *chunk) {
    chunk_drop_spare(chunk);
    unmap(chunk->address, chunk->size);
    release(chunk->handle);
    if (chunk->on_host) { /* the caller releases the whole size from ALLOCATED */
        count(ALLOCATED, chunk->size);
        count(SPILLED, -chunk->size);
    }
}

void chunk_list(struct chunk *chunk) {
    lock(&list_lock);
    chunk->older = newest;
    if (newest) newest->newer = chunk;
    newest = chunk;
    count(SPILLABLE, chunk->size);
    unlock(&list_lock);
}

static void lock_once_left(const struct chunk *chunk) {
    for (lock(&list_lock); visited == chunk; lock(&list_lock)) {
        unlock(&list_lock);
        sleep_us(100);
    }
}

static void pin(struct chunk *chunk) {
    if (!chunk->pinned && !chunk->on_host) count(SPILLABLE, -chunk->size);
    chunk->pinned = true;
}

void chunk_pin(struct chunk *chunk) {
    lock_once_left(chunk);
    pin(chunk);
    unlock(&list_lock);
}

void chunk_unlist(struct chunk *chunk) {
    lock_once_left(chunk);
    pin(chunk);
    if (chunk->older) chunk->older->newer = chunk->newer;
    if (chunk->newer) chunk->newer->older = chunk->older;
    else newest = chunk->older;
    unlock(&list_lock);
}

/* Its callers are rare, so a walk is fast enough. */
struct region *chunks_region_around(CUdeviceptr address) {
    lock(&list_lock);
    struct chunk *chunk = newest;
    while (chunk && address - chunk->address >= (uint64_t)chunk->size) chunk = chunk->older;
    struct region *region = chunk ? chunk->region : NULL;
    unlock(&list_lock);
    return region;
}

struct region *chunks_newest_region(void) {
    lock(&list_lock);
    struct region *region = newest ? newest->region : NULL;
    unlock(&list_lock);
    return region;
}

struct chunk *chunks_visit_next(void) {
    lock(&list_lock);
    struct chunk *next = visited = visited ? visited->older : newest;
    unlock(&list_lock);
    return next;
}

void chunks_leave(void) {
    lock(&list_lock);
    visited = NULL;
    unlock(&list_lock);
}

CUresult chunk_make_spare(struct chunk *chunk) {
    struct backing spare;
    CUresult result = real()->cuMemAddressReserve(&spare.address, chunk->size, 0, 0, 0);
    if (result != CUDA_SUCCESS) return result;
    result = create(&spare.handle, spare.address, chunk->size, !chunk->on_host);
    if (result != CUDA_SUCCESS) {
        free_addresses(spare.address, chunk->size);
        return result;
    }
    chunk->spare = spare;
    if (!chunk->on_host) count(SPARE, chunk->size);
    return CUDA_SUCCESS;
}

/* The spare's memory lives on while its handle does. */
static void unmap_spare(struct chunk *chunk) {
    if (unmap(chunk->spare.address, chunk->size)) free_addresses(chunk->spare.address, chunk->size);
    if (!chunk->on_host) count(SPARE, -chunk->size);
    chunk->spare.address = 0;
}

void chunk_drop_spare(struct chunk *chunk) {
    if (!chunk->spare.address) return;
    unmap_spare(chunk);
    release(chunk->spare.handle);
}

static bool copy_to_spare(const struct chunk *chunk) {
    return real()->cuMemcpyDtoDAsync_v2(chunk->spare.address, chunk->address, chunk->size,
                                        PER_THREAD_STREAM) == CUDA_SUCCESS &&
           real()->cuStreamSynchronize(PER_THREAD_STREAM) == CUDA_SUCCESS;
}

/* The program's work would fault on a chunk that is left as a failed move left it, so this insists.
 * Page tables take GPU memory, which may be short only for a moment. */
static const char *roll_back(struct chunk *chunk, bool is_mapped) {
    enum { TRIES = 100, PAUSE_US = 10000 };
    CUresult result;
    for (int tries = 1;; tries++, sleep_us(PAUSE_US)) {
        result = is_mapped ? allow(chunk->address, chunk->size, CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
                           : map(chunk->handle, chunk->address, chunk->size);
        if (result == CUDA_SUCCESS || tries == TRIES) break;
    }
    if (checked(result, "put memory back after a failed move"))
        return "the driver could not copy or map the memory";
    pin(chunk);
    return "the driver could neither move the memory nor put it back";
}

const char *chunk_move(struct chunk *chunk) {
    int64_t size = chunk->size;
    /* Should work get past the gate after all, a fault is better than a write that is lost. */
    allow(chunk->address, size, CU_MEM_ACCESS_FLAGS_PROT_READ);
    if (!copy_to_spare(chunk) || real()->cuMemUnmap(chunk->address, size) != CUDA_SUCCESS)
        return roll_back(chunk, true);
    if (map(chunk->spare.handle, chunk->address, size) != CUDA_SUCCESS)
        return roll_back(chunk, false);
    unmap_spare(chunk);
    bool is_released = release(chunk->handle);
    chunk->handle = chunk->spare.handle;
    chunk->on_host = !chunk->on_host;
    count(chunk->on_host ? SPILLED : ALLOCATED, size);
    count(chunk->on_host ? ALLOCATED : SPILLED, -size);
    count(SPILLABLE, chunk->on_host ? -size : size);
    return is_released ? NULL : "the driver did not release the memory that was moved";
}
