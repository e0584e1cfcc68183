/* One GPU's access to another's plain memory and pools. Any two GPUs can be peers. */
#include "mappings.h"

/* A peering ends with either context, whose serial is never used again. */
static uint64_t key_of(const struct context *context, const struct context *peer) {
    return context->serial << 32 | peer->serial;
}

bool has_peer(const struct context *context, const struct context *peer) {
    return IS_A(CONTEXT, peer) && find_object(PEERING, key_of(context, peer));
}

DRIVER_API(cuDeviceCanAccessPeer, , 4000, int *can, CUdevice device, CUdevice peer) {
    BEGIN_CALL();
    REQUIRE(can, INVALID_VALUE);
    REQUIRE(is_device(device) && is_device(peer), INVALID_DEVICE);
    *can = device != peer;
    return CUDA_SUCCESS;
}

DRIVER_API(cuCtxEnablePeerAccess, , 4000, struct context *peer, unsigned flags) {
    BEGIN_CALL();
    struct context *context;
    TRY(current_context(&context));
    REQUIRE(!flags, INVALID_VALUE);
    REQUIRE(IS_A(CONTEXT, peer) && peer->own_bytes && peer != context, INVALID_CONTEXT);
    REQUIRE(peer->device != context->device, PEER_ACCESS_UNSUPPORTED);
    REQUIRE(!has_peer(context, peer), PEER_ACCESS_ALREADY_ENABLED);
    new_object(PEERING, key_of(context, peer), sizeof(struct object));
    return CUDA_SUCCESS;
}

DRIVER_API(cuCtxDisablePeerAccess, , 4000, struct context *peer) {
    BEGIN_CALL();
    struct context *context;
    TRY(current_context(&context));
    REQUIRE(IS_A(CONTEXT, peer), INVALID_CONTEXT);
    REQUIRE(has_peer(context, peer), PEER_ACCESS_NOT_ENABLED);
    delete_object(find_object(PEERING, key_of(context, peer)));
    note_loss(0, UINT64_MAX);
    return CUDA_SUCCESS;
}

struct grant {
    const struct pool *pool;
    CUdevice device;
};

static bool apply_grant(void *object, void *argument) {
    const struct allocation *allocation = object;
    const struct grant *grant = argument;
    struct mapping *mapping = mapping_at(allocation->object.key);
    if (mapping && allocation->pool == grant->pool)
        set_right(mapping, grant->device, grant->pool->rights[grant->device]);
    return false;
}

/* It covers what the pool has handed out already. A pool's own GPU keeps its right. */
DRIVER_API(cuMemPoolSetAccess, , 11020, struct pool *pool, const struct access *accesses,
           size_t count) {
    BEGIN_CALL();
    REQUIRE(is_pool(pool) && accesses, INVALID_VALUE);
    for (const struct access *access = accesses; access < accesses + count; access++) {
        CUdevice device;
        TRY(device_at(access->location, &device));
        REQUIRE(device != HOST && is_right(access->right), INVALID_VALUE);
        REQUIRE(device != pool->device || access->right == READ_WRITE, INVALID_DEVICE);
        pool->rights[device] = access->right;
        search_objects(ALLOCATION, apply_grant, &(struct grant){pool, device});
    }
    return CUDA_SUCCESS;
}
