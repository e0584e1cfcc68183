/* Stream-ordered memory. A pool never fragments, and a free takes effect at once. */
#include "driver.h"

#define POOL_STEP (32 * MIB)
enum { RELEASE_THRESHOLD = 4, RESERVED_NOW, RESERVED_HIGH, USED_NOW, USED_HIGH };

static struct pool *pools, *default_pools[MAX_GPUS], *chosen_pools[MAX_GPUS];

CUresult grow_pool(struct pool *pool, uint64_t size) {
    size = round_up(size, POOL_STEP);
    REQUIRE(!pool->max_size || size <= round_up(pool->max_size, POOL_STEP), OUT_OF_MEMORY);
    TRY(charge(pool->device, excess(size, pool->reserved)));
    pool->reserved = larger(pool->reserved, size);
    pool->most_reserved = larger(pool->most_reserved, size);
    return CUDA_SUCCESS;
}

void trim_pool(struct pool *pool, uint64_t keep) {
    uint64_t spare = excess(pool->reserved, round_up(larger(pool->used, keep), POOL_STEP));
    refund(pool->device, spare);
    pool->reserved -= spare;
}

void trim_pools_to_threshold(void) {
    for (struct pool *pool = pools; pool; pool = pool->next) trim_pool(pool, pool->threshold);
}

void take_from_pool(struct pool *pool, CUdeviceptr address, uint64_t size) {
    struct allocation *allocation = new_object(ALLOCATION, address, sizeof *allocation);
    allocation->size = size;
    allocation->pool = pool;
    pool->used += size;
    pool->most_used = larger(pool->most_used, pool->used);
}

/* A destroyed pool lasts until its last allocation is freed. */
static void wind_up(struct pool *pool) {
    trim_pool(pool, 0);
    if (pool->used) return;
    struct pool **link = &pools;
    while (*link != pool) link = &(*link)->next;
    *link = pool->next;
    delete_object(pool);
}

void return_to_pool(struct pool *pool, uint64_t size) {
    pool->used -= size;
    if (pool->is_destroyed) wind_up(pool);
}

static struct pool *new_pool(CUdevice device) {
    struct pool *pool = new_object(POOL, 0, sizeof *pool);
    pool->device = device;
    pool->next = pools;
    return pools = pool;
}

static bool is_pool(struct pool *pool) { return IS_A(POOL, pool) && !pool->is_destroyed; }

static struct pool *default_pool(CUdevice device) {
    if (!default_pools[device]) default_pools[device] = new_pool(device);
    return default_pools[device];
}

static struct pool *current_pool(CUdevice device) {
    return chosen_pools[device] ? chosen_pools[device] : default_pool(device);
}

static CUresult allocate_async(CUdeviceptr *address, uint64_t size, struct pool *pool,
                               CUstream stream) {
    REQUIRE(address, INVALID_VALUE);
    struct stream_state state;
    TRY(look_up_stream(stream, &state));
    if (!pool) pool = current_pool(state.context->device);
    size = round_up(size, GRAIN);
    if (!size) {
        *address = 0;
    } else if (state.capture) {
        REQUIRE(pool->device != HOST, NOT_SUPPORTED);
        add_alloc_node(state.capture, pool->device, size, address);
    } else {
        TRY(grow_pool(pool, pool->used + size));
        *address = new_address(size, GRAIN);
        take_from_pool(pool, *address, size);
    }
    return CUDA_SUCCESS;
}

DRIVER_API(cuMemAllocAsync, , 11020, CUdeviceptr *address, size_t size, CUstream stream) {
    BEGIN_CALL();
    return allocate_async(address, size, NULL, stream);
}

DRIVER_API(cuMemAllocAsync, _ptsz, 11020, CUdeviceptr *address, size_t size, CUstream stream) {
    return cuMemAllocAsync(address, size, per_thread(stream));
}

DRIVER_API(cuMemAllocFromPoolAsync, , 11020, CUdeviceptr *address, size_t size, struct pool *pool,
           CUstream stream) {
    BEGIN_CALL();
    REQUIRE(is_pool(pool), INVALID_VALUE);
    return allocate_async(address, size, pool, stream);
}

DRIVER_API(cuMemAllocFromPoolAsync, _ptsz, 11020, CUdeviceptr *address, size_t size,
           struct pool *pool, CUstream stream) {
    return cuMemAllocFromPoolAsync(address, size, pool, per_thread(stream));
}

DRIVER_API(cuMemFreeAsync, , 11020, CUdeviceptr address, CUstream stream) {
    BEGIN_CALL();
    struct stream_state state;
    TRY(look_up_stream(stream, &state));
    if (!address) return CUDA_SUCCESS;
    if (state.capture) {
        add_free_node(state.capture, address);
        return CUDA_SUCCESS;
    }
    struct allocation *allocation = find_object(ALLOCATION, address);
    REQUIRE(allocation, INVALID_VALUE);
    release(allocation);
    return CUDA_SUCCESS;
}

DRIVER_API(cuMemFreeAsync, _ptsz, 11020, CUdeviceptr address, CUstream stream) {
    return cuMemFreeAsync(address, per_thread(stream));
}

DRIVER_API(cuDeviceGetDefaultMemPool, , 11020, struct pool **pool, CUdevice device) {
    BEGIN_CALL();
    REQUIRE(pool, INVALID_VALUE);
    REQUIRE(is_device(device), INVALID_DEVICE);
    *pool = default_pool(device);
    return CUDA_SUCCESS;
}

DRIVER_API(cuDeviceGetMemPool, , 11020, struct pool **pool, CUdevice device) {
    BEGIN_CALL();
    REQUIRE(pool, INVALID_VALUE);
    REQUIRE(is_device(device), INVALID_DEVICE);
    *pool = current_pool(device);
    return CUDA_SUCCESS;
}

DRIVER_API(cuDeviceSetMemPool, , 11020, CUdevice device, struct pool *pool) {
    BEGIN_CALL();
    REQUIRE(is_device(device) && is_pool(pool) && pool->device == device, INVALID_VALUE);
    chosen_pools[device] = pool;
    return CUDA_SUCCESS;
}

DRIVER_API(cuMemPoolCreate, , 11020, struct pool **pool, const struct pool_properties *properties) {
    BEGIN_CALL();
    REQUIRE(pool && properties, INVALID_VALUE);
    CUdevice device;
    TRY(device_at(properties->memory.location, &device));
    *pool = new_pool(device);
    (*pool)->max_size = properties->max_size;
    return CUDA_SUCCESS;
}

DRIVER_API(cuMemPoolDestroy, , 11020, struct pool *pool) {
    BEGIN_CALL();
    REQUIRE(is_pool(pool), INVALID_VALUE);
    if (pool->device != HOST) {
        REQUIRE(pool != default_pools[pool->device], INVALID_VALUE);
        if (chosen_pools[pool->device] == pool) chosen_pools[pool->device] = NULL;
    }
    pool->is_destroyed = true;
    wind_up(pool);
    return CUDA_SUCCESS;
}

DRIVER_API(cuMemPoolTrimTo, , 11020, struct pool *pool, size_t keep) {
    BEGIN_CALL();
    REQUIRE(is_pool(pool), INVALID_VALUE);
    trim_pool(pool, keep);
    return CUDA_SUCCESS;
}

DRIVER_API(cuMemPoolGetAttribute, , 11020, struct pool *pool, int attribute, void *value) {
    BEGIN_CALL();
    REQUIRE(is_pool(pool) && value && attribute > 0 && attribute <= USED_HIGH, INVALID_VALUE);
    uint64_t sizes[] = {
        [RELEASE_THRESHOLD] = pool->threshold,
        [RESERVED_NOW] = pool->reserved,
        [RESERVED_HIGH] = pool->most_reserved,
        [USED_NOW] = pool->used,
        [USED_HIGH] = pool->most_used,
    };
    if (attribute < RELEASE_THRESHOLD) *(int *)value = true; /* The three reuse policies. */
    else *(uint64_t *)value = sizes[attribute];
    return CUDA_SUCCESS;
}

DRIVER_API(cuMemPoolSetAttribute, , 11020, struct pool *pool, int attribute, void *value) {
    BEGIN_CALL();
    REQUIRE(is_pool(pool) && value && attribute > 0, INVALID_VALUE);
    if (attribute == RELEASE_THRESHOLD) pool->threshold = *(uint64_t *)value;
    else if (attribute == RESERVED_HIGH) pool->most_reserved = pool->reserved;
    else if (attribute == USED_HIGH) pool->most_used = pool->used;
    else REQUIRE(attribute < RELEASE_THRESHOLD, INVALID_VALUE);
    return CUDA_SUCCESS;
}
