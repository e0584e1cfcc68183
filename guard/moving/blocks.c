#include "moving/blocks.h"

#include <stdlib.h>
#include <string.h>

#include "accounting/ledger.h"
#include "accounting/sizes.h"
#include "heat/marks.h"
#include "moving/atlas.h"
#include "moving/orders.h"

static struct lock list_lock;
static struct block *newest;
static uint64_t blocks_made;
static struct driver *_Atomic home;

static void forget_blocks(void) {
    list_lock = (struct lock){0};
    newest = NULL;
    home = NULL;
}
IN_FORKED_CHILD(forget_blocks)

void blocks_lock(void) { lock(&list_lock); }
void blocks_unlock(void) { unlock(&list_lock); }
struct block *blocks_newest(void) { return newest; }
struct driver *blocks_driver(void) { return home; }

bool blocks_may_be_made(void) {
    struct driver *first = home;
    if (!current_driver->is_gated) return false;
    return (!first && atomic_compare_exchange_strong(&home, &first, current_driver)) ||
           first == current_driver;
}

static int attribute(int gpu, int name) {
    int value = 0;
    real()->cuDeviceGetAttribute(&value, name, device_of(gpu));
    return value;
}

/* Whatever could be done with plain memory must be asked for now. */
struct allocation_properties block_properties(int gpu) {
    bool exports = attribute(gpu, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
    return (struct allocation_properties){
        .placement = {CU_MEM_ALLOCATION_TYPE_PINNED,
                      exports ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0,
                      {CU_MEM_LOCATION_TYPE_DEVICE, {device_of(gpu)}}},
        .is_rdma_capable =
            attribute(gpu, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED)};
}

CUresult chunk_create_memory(const struct chunk *chunk, enum place place, CUhandle *handle) {
    struct allocation_properties properties = chunk->block->properties;
    if (place == ON_HOST) {
        int node = (int)max(0, attribute(chunk->block->gpu, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID));
        properties = (struct allocation_properties){
            .placement = {
                CU_MEM_ALLOCATION_TYPE_PINNED, 0, {CU_MEM_LOCATION_TYPE_HOST_NUMA, {node}}}};
    }
    return real()->cuMemCreate(handle, chunk->size, &properties, 0);
}

void chunk_set_place(struct chunk *chunk, enum place place) {
    int gpu = chunk->block->gpu;
    int64_t leaving = ((place != ON_GPU) - (chunk->place != ON_GPU)) * chunk->size;
    /* In this order the tenant's sum is never too low. */
    ledger_add(gpu, leaving > 0 ? SPILLED : ALLOCATED, llabs(leaving));
    ledger_add(gpu, leaving > 0 ? ALLOCATED : SPILLED, -llabs(leaving));
    if (!chunk->block->is_pinned) ledger_add(gpu, SPILLABLE, -leaving);
    chunk->place = place;
}

/* What the driver will not take back stays in NVML's figure, and so in the tenant's count. */
void block_destroy(struct block *block) {
    while (block->count--)
        checked(real()->cuMemRelease(block->chunks[block->count].handle), "release memory");
    free(block);
}

static void list(struct block *block) {
    blocks_lock();
    block->number = ++blocks_made;
    block->older = newest;
    if (newest) newest->newer = block;
    newest = block;
    blocks_unlock();
}

CUresult block_create(struct block **made, const struct attempt *attempt,
                      const struct allocation_properties *properties) {
    int64_t size = attempt->bytes, count = round_up(size, CHUNK_SIZE) / CHUNK_SIZE;
    int64_t on_gpu = 0; /* the chunks that come first */
    struct block *block = malloc(sizeof *block + count * sizeof *block->chunks);
    if (!block) return CUDA_ERROR_OUT_OF_MEMORY;
    *block = (struct block){attempt->gpu, size, *properties, .made_at = heat_clock};
    for (int64_t at = 0; at < size; at += CHUNK_SIZE, block->count++) {
        struct chunk *chunk = &block->chunks[block->count];
        *chunk = (struct chunk){block, .offset = at, .size = min(CHUNK_SIZE, size - at)};
        if (on_gpu == at && (!attempt->on_host || gpu_has_room(block->gpu, chunk->size)))
            on_gpu += chunk->size;
        CUresult result =
            chunk_create_memory(chunk, at < on_gpu ? ON_GPU : ON_HOST, &chunk->handle);
        if (result == CUDA_SUCCESS) continue;
        block_destroy(block);
        return result;
    }
    ledger_add(block->gpu, SPILLABLE, size);
    for (size_t i = 0; i < block->count; i++)
        if (block->chunks[i].offset >= on_gpu) chunk_set_place(&block->chunks[i], ON_HOST);
    list(block);
    orders_listen();
    *made = block;
    return CUDA_SUCCESS;
}

void block_pin(struct block *block, bool is_pinned) {
    blocks_lock();
    for (size_t i = 0; i < block->count && block->is_pinned != is_pinned; i++)
        if (block->chunks[i].place == ON_GPU)
            ledger_add(block->gpu, SPILLABLE, (is_pinned ? -1 : 1) * block->chunks[i].size);
    block->is_pinned = is_pinned;
    blocks_unlock();
}

void block_retire(struct block *block) {
    block_pin(block, true);
    blocks_lock();
    if (block->older) block->older->newer = block->newer;
    if (block->newer) block->newer->older = block->older;
    else newest = block->older;
    blocks_unlock();
    for (size_t i = 0; i < block->count; i++) chunk_set_place(&block->chunks[i], ON_GPU);
}

CUresult rights_apply(const struct rights *rights, CUdeviceptr address, int64_t size) {
    struct access each[MAX_GPUS];
    size_t count = 0;
    for (int device = 0; device < MAX_GPUS; device++)
        if (rights->of[device])
            each[count++] =
                (struct access){{CU_MEM_LOCATION_TYPE_DEVICE, {device}}, rights->of[device]};
    return count ? real()->cuMemSetAccess(address, size, each, count) : CUDA_SUCCESS;
}

void mappings_give_rights(const struct rights *rights,
                          bool (*is_chosen)(const struct mapping *mapping, const void *data),
                          const void *data) {
    for (;;) {
        struct range range = {0};
        blocks_lock();
        for (struct block *block = newest; block && !range.size; block = block->older) {
            struct mapping *each = block->mappings;
            if (!each || !is_chosen(each, data) || !memcmp(&each->rights, rights, sizeof *rights))
                continue;
            each->rights = *rights;
            range = (struct range){each->address, each->size};
        }
        blocks_unlock();
        if (!range.size) return;
        checked(rights_apply(rights, range.address, (int64_t)range.size), "open memory to a peer");
    }
}

bool rights_change(struct rights *rights, const struct access *changes, size_t count) {
    bool are_devices = true;
    for (const struct access *each = changes; each < changes + count; each++) {
        unsigned device = each->location.id;
        if (each->location.type != CU_MEM_LOCATION_TYPE_DEVICE || device >= MAX_GPUS)
            are_devices = false;
        else rights->of[device] = each->flags;
    }
    return are_devices;
}

static CUresult map_chunks(const struct mapping *mapping, int64_t *mapped) {
    const struct block *block = mapping->block;
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < block->count && result == CUDA_SUCCESS; i++) {
        int64_t size = block->count == 1 ? mapping->size : block->chunks[i].size;
        result = real()->cuMemMap(mapping->address + *mapped, size, mapping->offset,
                                  block->chunks[i].handle, 0);
        if (result == CUDA_SUCCESS) *mapped += size;
    }
    return result;
}

CUresult mapping_make(struct mapping *mapping) {
    int64_t mapped = 0;
    CUresult result = map_chunks(mapping, &mapped);
    if (result == CUDA_SUCCESS) result = rights_apply(&mapping->rights, mapping->address, mapped);
    if (result == CUDA_SUCCESS && !atlas_make_room(mapping->address, mapped))
        result = CUDA_ERROR_OUT_OF_MEMORY;
    if (result != CUDA_SUCCESS) {
        if (mapped) checked(real()->cuMemUnmap(mapping->address, mapped), "unmap memory");
        return result;
    }
    blocks_lock();
    atlas_add(mapping);
    mapping->next = mapping->block->mappings;
    mapping->block->mappings = mapping;
    blocks_unlock();
    return CUDA_SUCCESS;
}

void mapping_forget(struct mapping *mapping) {
    blocks_lock();
    atlas_remove(mapping);
    struct mapping **link = &mapping->block->mappings;
    while (*link != mapping) link = &(*link)->next;
    *link = mapping->next;
    blocks_unlock();
}

void mapping_remove(struct mapping *mapping) {
    mapping_forget(mapping);
    checked(real()->cuMemUnmap(mapping->address, mapping->size), "unmap memory");
}
