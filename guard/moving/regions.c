#include "moving/regions.h"

#include <stdlib.h>

#include "accounting/ledger.h"
#include "accounting/records.h"
#include "gate/captures.h"
#include "memory/contexts.h"
#include "moving/atlas.h"
#include "moving/move.h"

static _Atomic uint32_t peers[MAX_GPUS]; /* for each GPU, those that may reach its plain memory */
static struct region *_Atomic waiting;

static void forget_regions(void) {
    for (int gpu = 0; gpu < MAX_GPUS; gpu++) peers[gpu] = 0;
    waiting = NULL;
}
IN_FORKED_CHILD(forget_regions)

/* Smaller ones share the driver's pages. */
bool regions_take(size_t size) { return size > MIB && blocks_may_be_made(); }

struct region *region_around(CUdeviceptr address) {
    struct mapping *mapping = mapping_at(address);
    return mapping && mapping->origin == PLAIN ? mapping->owner : NULL;
}

static uint32_t users_of(int gpu) { return peers[gpu] | (uint32_t)1 << gpu; }

static struct rights rights_on(int gpu) {
    struct rights rights = {0};
    for (int user = 0; user < gpu_count(); user++)
        if (users_of(gpu) >> user & 1)
            rights.of[device_of(user)] = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    return rights;
}

static CUresult map(struct region *region, struct block *block) {
    CUdeviceptr address;
    CUresult result = real()->cuMemAddressReserve(&address, block->size, 0, 0, 0);
    if (result != CUDA_SUCCESS) return result;
    region->mapping =
        (struct mapping){block, address, block->size,         .rights = rights_on(block->gpu),
                         PLAIN, region,  .starts_range = true};
    result = mapping_make(&region->mapping);
    if (result != CUDA_SUCCESS)
        checked(real()->cuMemAddressFree(address, block->size), "free addresses");
    return result;
}

static CUresult create(const struct attempt *attempt, CUdeviceptr *address, size_t size) {
    struct allocation_properties properties = block_properties(attempt->gpu);
    struct block *block = NULL;
    struct region *region = malloc(sizeof *region);
    if (!region) return CUDA_ERROR_OUT_OF_MEMORY;
    *region = (struct region){.size = size, .context = (CUcontext)current_context()};
    CUresult result = block_create(&block, attempt, &properties) ?: map(region, block);
    if (result == CUDA_SUCCESS) {
        *address = region->mapping.address;
        return result; /* NOLINT(clang-analyzer-unix.Malloc): the atlas keeps it */
    }
    if (block) block_retire(block);
    if (block) block_destroy(block);
    free(region);
    return result;
}

CUresult regions_allocate(const struct attempt *attempt, CUdeviceptr *address, size_t size) {
    if (!address || attempt->gpu < 0) return real()->cuMemAlloc_v2(address, size);
    CUresult result = create(attempt, address, size);
    bool is_settled = result == CUDA_SUCCESS || result == CUDA_ERROR_OUT_OF_MEMORY;
    if (attempt->on_host && !is_settled) return CUDA_ERROR_OUT_OF_MEMORY;
    return is_settled ? result : real()->cuMemAlloc_v2(address, size);
}

static void destroy(struct region *region) {
    mapping_remove(&region->mapping);
    checked(real()->cuMemAddressFree(region->mapping.address, region->mapping.size),
            "free addresses");
    block_destroy(region->mapping.block);
    free(region);
}

static void add_waiting(struct region *region) {
    region->next = waiting;
    while (!atomic_compare_exchange_weak(&waiting, &region->next, region)) {}
}

/* Programs count on cuMemFree waiting for the work that uses the memory. If that fails, the context
 * has failed, and its work is over too. */
void regions_free_waiting(void) {
    if (!waiting || !captures_forbid()) return;
    struct region *taken = atomic_exchange(&waiting, NULL);
    for (struct region *region = taken; region; region = region->next) {
        if (region->context) context_finish_work(region->context);
        contexts_finish_work(peers[region->mapping.block->gpu]);
    }
    captures_allow();
    ledger_begin();
    for (struct region *next; taken; taken = next) {
        next = taken->next;
        destroy(taken);
    }
    ledger_end();
}

bool regions_free(CUdeviceptr address) {
    struct region *region = region_around(address);
    if (!region || region->mapping.address != address) return false;
    bool is_shared = region->secret[0];
    if (is_shared) move_take_turn(); /* an importer may be being served */
    block_retire(region->mapping.block);
    if (is_shared) move_end_turn();
    add_waiting(region);
    regions_free_waiting();
    return true;
}

static struct region *region_of(const struct block *block) {
    return block->mappings && block->mappings->origin == PLAIN ? block->mappings->owner : NULL;
}

void regions_free_all_of(CUcontext context) {
    struct region *found = NULL, *next;
    blocks_lock();
    for (struct block *block = blocks_newest(); block; block = block->older) {
        struct region *region = region_of(block);
        if (!region || region->context != context) continue;
        region->next = found;
        found = region;
    }
    blocks_unlock();
    for (; found; found = next) {
        next = found->next;
        block_retire(found->mapping.block);
        destroy(found);
    }
    for (found = atomic_exchange(&waiting, NULL); found; found = next) {
        next = found->next;
        if (found->context == context) found->context = NULL;
        add_waiting(found);
    }
}

static bool is_plain_on(const struct mapping *mapping, const void *gpu) {
    return mapping->origin == PLAIN && mapping->block->gpu == *(const int *)gpu;
}

/* The driver opens only plain memory to the peer, and knows nothing of regions. */
CUresult cuCtxEnablePeerAccess(CUcontext owner, unsigned flags) {
    CUresult result = real()->cuCtxEnablePeerAccess(owner, flags);
    int user = gpu_of_current_context(), gpu = result == CUDA_SUCCESS ? gpu_of_context(owner) : -1;
    if (user < 0 || gpu < 0) return result;
    peers[gpu] |= (uint32_t)1 << user;
    struct rights rights = rights_on(gpu);
    mappings_give_rights(&rights, is_plain_on, &gpu);
    return result;
}
