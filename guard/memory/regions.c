#include "memory/regions.h"

#include <stdlib.h>

#include "accounting/ledger.h"
#include "accounting/records.h"
#include "gate/gate.h"
#include "memory/chunks.h"
#include "memory/orders.h"

#define CHUNK_SIZE (128 * MIB)
/* Code and stacks grow unseen, and turn memory that was within the request into borrowed. */
#define MARGIN (1024 * MIB)

struct region {
    CUdeviceptr address;
    size_t size; /* as the program asked for it */
    size_t count;
    struct chunk chunks[];
};

static struct lock home_lock;
static struct home {
    CUcontext context;
    struct driver *driver;
    size_t regions;
} home;

static void forget_home(void) {
    home_lock = (struct lock){0};
    home = (struct home){0};
}
IN_FORKED_CHILD(forget_home)

static struct home current_home(void) {
    lock(&home_lock);
    struct home copy = home;
    unlock(&home_lock);
    return copy;
}

static bool join_home(CUcontext context) {
    lock(&home_lock);
    if (!home.regions) home = (struct home){.context = context, .driver = current_driver};
    bool is_home = home.context == context && home.driver == current_driver;
    home.regions += is_home;
    unlock(&home_lock);
    return is_home;
}

static void leave_home(void) {
    lock(&home_lock);
    if (--home.regions == 0) home.context = NULL;
    unlock(&home_lock);
}

bool regions_enter_context(void) {
    struct home now = current_home();
    if (now.regions) current_driver = now.driver;
    return now.regions && real()->cuCtxSetCurrent(now.context) == CUDA_SUCCESS;
}

static void destroy(struct region *region) {
    while (region->count) chunk_destroy(&region->chunks[--region->count]);
    if (region->address)
        checked(real()->cuMemAddressFree(region->address, round_up(region->size, PAGE)),
                "free addresses");
    free(region);
}

static CUresult fill(struct region *region, int64_t bytes) {
    CUdeviceptr address;
    CUresult result = real()->cuMemAddressReserve(&address, bytes, 0, 0, 0);
    if (result == CUDA_SUCCESS) region->address = address;
    for (int64_t at = 0; at < bytes && result == CUDA_SUCCESS; at += CHUNK_SIZE) {
        struct chunk *chunk = &region->chunks[region->count];
        *chunk = (struct chunk){
            .address = address + at, .size = min(CHUNK_SIZE, bytes - at), .region = region};
        result = chunk_create(chunk);
        region->count += result == CUDA_SUCCESS;
    }
    return result;
}

/* NOLINTBEGIN(clang-analyzer-unix.Malloc): it does not see that a record keeps its details */
static bool keep(struct region *region) {
    records_lock();
    bool is_kept =
        records_add((struct record){.key = region->address, .space = REGIONS, .details = region});
    records_unlock();
    return is_kept;
}

static CUresult create(CUdeviceptr *address, size_t size) {
    int64_t bytes = round_up(size, PAGE);
    struct region *region =
        calloc(1, sizeof *region + (bytes / CHUNK_SIZE + 1) * sizeof(struct chunk));
    if (!region) return CUDA_ERROR_OUT_OF_MEMORY;
    region->size = size;
    CUresult result = fill(region, bytes);
    if (result == CUDA_SUCCESS && !keep(region)) result = CUDA_ERROR_OUT_OF_MEMORY;
    if (result != CUDA_SUCCESS) {
        destroy(region);
        return result;
    }
    for (size_t i = 0; i < region->count; i++) chunk_list(&region->chunks[i]);
    *address = region->address;
    return CUDA_SUCCESS;
}

/* NOLINTEND(clang-analyzer-unix.Malloc) */

static bool may_be_borrowed(int gpu, size_t size) {
    return gpu == SPILLING_GPU && gpu_count() == 1 && size > MIB &&
           ledger_usage(gpu).total > share_of(gpu)->request - MARGIN;
}

__attribute__((noinline)) static CUresult allocate(int gpu, CUdeviceptr *address, size_t size) {
    if (!address || !may_be_borrowed(gpu, size) || !join_home((CUcontext)current_context()))
        return real()->cuMemAlloc_v2(address, size);
    CUresult result = create(address, size);
    if (result == CUDA_SUCCESS) orders_listen();
    else leave_home();
    bool is_settled = result == CUDA_SUCCESS || result == CUDA_ERROR_OUT_OF_MEMORY;
    return is_settled ? result : real()->cuMemAlloc_v2(address, size);
}

CUresult regions_allocate(int gpu, CUdeviceptr *address, size_t size) {
    return gate_is_fitted ? allocate(gpu, address, size) : real()->cuMemAlloc_v2(address, size);
}

static struct region *take(CUdeviceptr address) {
    records_lock();
    struct record *record = records_find(REGIONS, address);
    struct region *region = record ? record->details : NULL;
    if (record) records_remove(record);
    records_unlock();
    return region;
}

static void unlist_and_destroy(struct region *region) {
    for (size_t i = region->count; i--;) chunk_unlist(&region->chunks[i]);
    destroy(region);
    leave_home();
}

__attribute__((noinline)) static bool free_if_region(CUdeviceptr address) {
    struct region *region = take(address);
    if (!region) return false;
    /* Programs count on cuMemFree waiting for the work that uses the memory. If that fails, the
     * context has failed, and its work is over too. */
    CUcontext context = current_home().context;
    bool is_pushed = real()->cuCtxPushCurrent_v2(context) == CUDA_SUCCESS;
    real()->cuCtxSynchronize();
    unlist_and_destroy(region);
    if (is_pushed) checked(real()->cuCtxPopCurrent_v2(&context), "restore the current context");
    return true;
}

bool regions_free(CUdeviceptr address) { return gate_is_fitted && free_if_region(address); }

void regions_free_all_of(CUcontext context) {
    struct region *region;
    while (current_home().context == context && (region = chunks_newest_region()) &&
           take(region->address))
        unlist_and_destroy(region);
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *size, CUdeviceptr address) {
    struct region *region = chunks_region_around(address);
    if (!region) return real()->cuMemGetAddressRange_v2(base, size, address);
    if (base) *base = region->address;
    if (size) *size = region->size;
    return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(void *handle, CUdeviceptr address) {
    if (!chunks_region_around(address)) return real()->cuIpcGetMemHandle(handle, address);
    complain("legacy CUDA IPC cannot share memory that may be spilled; raise the request, or set "
             "on-reclaim to suspend or terminate");
    return CUDA_ERROR_NOT_SUPPORTED;
}

/* The range goes to another device, whose writes the gate cannot stop. */
CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr address, size_t size, int type,
                                       unsigned long long flags) {
    struct region *region = chunks_region_around(address);
    for (size_t i = 0; region && i < region->count; i++) chunk_pin(&region->chunks[i]);
    return real()->cuMemGetHandleForAddressRange(handle, address, size, type, flags);
}
