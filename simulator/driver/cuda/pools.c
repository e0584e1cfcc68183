/* Stream-ordered memory. A pool never fragments, and counts a free as soon as it is queued. */
#include "mappings.h"
#include "streams.h"

#define POOL_STEP (32 * MIB)
enum { RELEASE_THRESHOLD = 4, RESERVED_NOW, RESERVED_HIGH, USED_NOW, USED_HIGH };
enum { TYPE = 9, LOCATION_ID = 11, LOCATION_TYPE };

static struct pool *pools;

CUresult grow_pool(struct pool *pool, uint64_t size) {
    size = round_up(size, POOL_STEP);
    REQUIRE(!pool->max_size || size <= round_up(pool->max_size, POOL_STEP), OUT_OF_MEMORY);
    TRY(charge(pool->device, excess(size, pool->reserved)));
    if (pool->type == MANAGED) self->managed += excess(size, pool->reserved);
    pool->reserved = larger(pool->reserved, size);
    pool->most_reserved = larger(pool->most_reserved, size);
    return CUDA_SUCCESS;
}

void trim_pool(struct pool *pool, uint64_t keep) {
    uint64_t spare = excess(pool->reserved, round_up(larger(pool->used, keep), POOL_STEP));
    refund(pool->device, spare);
    if (pool->type == MANAGED) self->managed -= spare;
    pool->reserved -= spare;
}

void trim_pools_to_threshold(void) {
    for (struct pool *pool = pools; pool; pool = pool->next) trim_pool(pool, pool->threshold);
}

void take_from_pool(struct pool *pool, CUdeviceptr address, uint64_t size) {
    struct allocation *allocation = new_object(ALLOCATION, address, sizeof *allocation);
    allocation->size = size;
    allocation->pool = pool;
    struct mapping *mapping = hold_memory(address, size, pool->device);
    mapping->pool = pool;
    mapping->is_managed = pool->type == MANAGED;
    for (CUdevice device = 0; device < devices.count; device++)
        if (pool->rights[device]) set_right(mapping, device, pool->rights[device]);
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

static CUresult new_pool(struct pool **out, struct location location, int type) {
    REQUIRE(type == PINNED || (type == MANAGED && location.type != LOCATION_DOMAIN), INVALID_VALUE);
    REQUIRE(location.type != LOCATION_CURRENT_NUMA, INVALID_VALUE);
    CUdevice device = HOST;
    if (type == PINNED || location.type != LOCATION_NONE) TRY(device_at(location, &device));
    struct pool *pool = new_object(POOL, 0, sizeof *pool);
    pool->device = type == MANAGED ? HOST : device;
    pool->location = location;
    pool->type = type;
    pool->next = pools;
    *out = pools = pool;
    return CUDA_SUCCESS;
}

bool is_pool(struct pool *pool) { return IS_A(POOL, pool) && !pool->is_destroyed; }

static struct location on_device(CUdevice device) {
    return (struct location){.type = LOCATION_DEVICE, .id = device};
}

static bool serves(const struct pool *pool, struct location place, int type) {
    struct location own = pool->location;
    if (pool->is_destroyed || pool->type != type || own.type != place.type) return false;
    if (own.type == LOCATION_DOMAIN)
        return own.domain.device == place.domain.device && own.domain.number == place.domain.number;
    return own.type == LOCATION_NONE || own.type == LOCATION_HOST || own.id == place.id;
}

static CUresult default_pool(struct pool **out, struct location location, int type) {
    REQUIRE(out, INVALID_VALUE);
    struct pool *pool = pools;
    while (pool && !(pool->is_default && serves(pool, location, type))) pool = pool->next;
    if (!pool) TRY(new_pool(&pool, location, type));
    pool->is_default = true;
    *out = pool;
    return CUDA_SUCCESS;
}

static CUresult current_pool(struct pool **out, struct location location, int type) {
    TRY(default_pool(out, location, type));
    for (struct pool *pool = pools; pool; pool = pool->next)
        if (pool->is_chosen && serves(pool, location, type)) *out = pool;
    return CUDA_SUCCESS;
}

static CUresult allocate_async(CUdeviceptr *address, uint64_t size, struct pool *pool,
                               CUstream stream) {
    REQUIRE(address, INVALID_VALUE);
    struct stream_state state;
    TRY(look_up_stream(stream, &state));
    if (!pool) TRY(current_pool(&pool, on_device(state.position.context->device), PINNED));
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
    release_from_account(allocation);
    submit(&state, (struct operation){.kind = FREE, .to = address});
    return CUDA_SUCCESS;
}

DRIVER_API(cuMemFreeAsync, _ptsz, 11020, CUdeviceptr address, CUstream stream) {
    return cuMemFreeAsync(address, per_thread(stream));
}

DRIVER_API(cuMemGetDefaultMemPool, , 13000, struct pool **pool, const struct location *location,
           int type) {
    BEGIN_CALL();
    REQUIRE(location, INVALID_VALUE);
    return default_pool(pool, *location, type);
}

DRIVER_API(cuMemGetMemPool, , 13000, struct pool **pool, const struct location *location,
           int type) {
    BEGIN_CALL();
    REQUIRE(location, INVALID_VALUE);
    return current_pool(pool, *location, type);
}

DRIVER_API(cuMemSetMemPool, , 13000, const struct location *location, int type,
           struct pool *chosen) {
    BEGIN_CALL();
    REQUIRE(location && is_pool(chosen) && serves(chosen, *location, type), INVALID_VALUE);
    for (struct pool *pool = pools; pool; pool = pool->next)
        if (serves(pool, *location, type)) pool->is_chosen = pool == chosen;
    return CUDA_SUCCESS;
}

DRIVER_API(cuDeviceGetDefaultMemPool, , 11020, struct pool **pool, CUdevice device) {
    BEGIN_CALL();
    return default_pool(pool, on_device(device), PINNED);
}

DRIVER_API(cuDeviceGetMemPool, , 11020, struct pool **pool, CUdevice device) {
    BEGIN_CALL();
    return current_pool(pool, on_device(device), PINNED);
}

DRIVER_API(cuDeviceSetMemPool, , 11020, CUdevice device, struct pool *pool) {
    struct location location = on_device(device);
    return cuMemSetMemPool(&location, PINNED, pool);
}

DRIVER_API(cuMemPoolCreate, , 11020, struct pool **pool, const struct pool_properties *properties) {
    BEGIN_CALL();
    REQUIRE(pool && properties, INVALID_VALUE);
    REQUIRE(properties->memory.type != MANAGED || !properties->max_size, INVALID_VALUE);
    TRY(new_pool(pool, properties->memory.location, properties->memory.type));
    (*pool)->handle_types = properties->memory.handle_types;
    (*pool)->max_size = properties->max_size;
    return CUDA_SUCCESS;
}

DRIVER_API(cuMemPoolDestroy, , 11020, struct pool *pool) {
    BEGIN_CALL();
    REQUIRE(is_pool(pool) && !pool->is_default, INVALID_VALUE);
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

static CUresult describe(const struct pool *pool, int attribute, int *value) {
    bool is_domain = pool->location.type == LOCATION_DOMAIN;
    switch (attribute) {
    case TYPE: *value = pool->type; break;
    case LOCATION_ID: *value = is_domain ? pool->device : pool->location.id; break;
    case LOCATION_TYPE: *value = pool->location.type; break;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

DRIVER_API(cuMemPoolGetAttribute, , 11020, struct pool *pool, int attribute, void *value) {
    BEGIN_CALL();
    REQUIRE(is_pool(pool) && value && attribute > 0, INVALID_VALUE);
    if (attribute > USED_HIGH) return describe(pool, attribute, value);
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
