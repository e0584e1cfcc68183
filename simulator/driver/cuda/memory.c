/* Plain, pitched and managed memory. */
#include "mappings.h"
#include "queue.h"
#include "shared_files.h"

#define MAX_MANAGED (UINT64_C(1) << 44)

static bool is_small(uint64_t size) { return size <= MIB; }

static CUresult charge_context(struct context *context, uint64_t size) {
    if (!is_small(size)) return charge(context->device, size);
    uint64_t before = round_up(context->small_bytes, PAGE);
    TRY(charge(context->device, round_up(context->small_bytes + size, PAGE) - before));
    context->small_bytes += size;
    return CUDA_SUCCESS;
}

static void refund_context(const struct allocation *allocation) {
    struct context *context = allocation->context;
    uint64_t size = allocation->size;
    if (is_small(size)) {
        uint64_t before = round_up(context->small_bytes, PAGE);
        context->small_bytes -= size;
        size = before - round_up(context->small_bytes, PAGE);
    }
    const struct mapping *mapping =
        allocation->object.kind == ALLOCATION ? mapping_at(allocation->object.key) : NULL;
    refund_when_unshared(mapping ? mapping->contents->file : NULL, context->device, size);
}

CUresult allocate(enum kind kind, uint64_t wanted, bool is_managed, uint64_t *key) {
    struct context *context;
    TRY(current_context(&context));
    REQUIRE(!capture_forbids_allocation(), STREAM_CAPTURE_UNSUPPORTED);
    uint64_t step = is_small(wanted) ? GRAIN : PAGE, size = round_up(wanted, step);
    if (is_managed) self->managed += size;
    else TRY(charge_context(context, size));
    CUdeviceptr address = kind == ALLOCATION ? new_address(size, step) : 0;
    if (address) {
        struct mapping *mapping = hold_memory(address, wanted, is_managed ? HOST : context->device);
        mapping->recycled_size = size;
        mapping->context = context;
        mapping->is_managed = is_managed;
    }
    struct allocation *allocation = new_object(kind, address, sizeof *allocation);
    allocation->size = size;
    allocation->context = context;
    allocation->is_managed = is_managed;
    *key = allocation->object.key;
    return CUDA_SUCCESS;
}

void release_from_account(struct allocation *allocation) {
    if (allocation->pool) return_to_pool(allocation->pool, allocation->size);
    else if (allocation->is_managed) self->managed -= allocation->size;
    else refund_context(allocation);
    delete_object(allocation);
}

void release(struct allocation *allocation) {
    struct object object = allocation->object;
    release_from_account(allocation);
    if (object.kind == ALLOCATION) let_go_of_memory(object.key);
}

static bool release_if_of(void *object, void *context) {
    struct allocation *allocation = object;
    if (allocation->context == context) release(allocation);
    return false;
}

void release_all_of(struct context *context) {
    search_objects(ALLOCATION, release_if_of, context);
    search_objects(ARRAY, release_if_of, context);
    search_objects(MIPMAP, release_if_of, context);
}

DRIVER_API(cuMemAlloc, _v2, 3020, CUdeviceptr *address, size_t size) {
    BEGIN_CALL();
    REQUIRE(address && size, INVALID_VALUE);
    return allocate(ALLOCATION, size, false, address);
}

DRIVER_API(cuMemAllocPitch, _v2, 3020, CUdeviceptr *address, size_t *pitch, size_t width,
           size_t height, unsigned element_size) {
    BEGIN_CALL();
    REQUIRE(address && pitch && width && height, INVALID_VALUE);
    REQUIRE(element_size == 4 || element_size == 8 || element_size == 16, INVALID_VALUE);
    uint64_t size;
    REQUIRE(!__builtin_mul_overflow(round_up(width, GRAIN), height, &size), OUT_OF_MEMORY);
    TRY(allocate(ALLOCATION, size, false, address));
    *pitch = round_up(width, GRAIN);
    return CUDA_SUCCESS;
}

DRIVER_API(cuMemAllocManaged, , 6000, CUdeviceptr *address, size_t size, unsigned flags) {
    BEGIN_CALL();
    REQUIRE(address && size && (flags == 1 || flags == 2), INVALID_VALUE);
    REQUIRE(size <= MAX_MANAGED, OUT_OF_MEMORY);
    return allocate(ALLOCATION, size, true, address);
}

DRIVER_API(cuMemGetAddressRange, _v2, 3020, CUdeviceptr *base, size_t *size, CUdeviceptr address) {
    BEGIN_CALL();
    struct mapping *mapping = mapping_at(address);
    REQUIRE(mapping, NOT_FOUND);
    if (base) *base = mapping->start;
    if (size) *size = mapping->size;
    return CUDA_SUCCESS;
}

DRIVER_API(cuMemFree, _v2, 3020, CUdeviceptr address) {
    BEGIN_CALL();
    if (!address) return CUDA_SUCCESS;
    struct allocation *allocation = find_object(ALLOCATION, address);
    /* As on a GPU, freeing memory from a pool waits for nothing. */
    if (allocation && allocation->context) {
        struct context *context = allocation->context;
        wait_until_clear(after_all_of(context));
        TRY(context_status(context));
        allocation = find_object(ALLOCATION, address);
    }
    REQUIRE(allocation, INVALID_VALUE);
    release(allocation);
    return CUDA_SUCCESS;
}
