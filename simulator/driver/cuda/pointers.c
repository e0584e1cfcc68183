/* What the driver tells of an address. */
#include <linux/memfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "mappings.h"

enum attribute {
    OWNING_CONTEXT = 1, MEMORY_TYPE, DEVICE_POINTER, HOST_POINTER, P2P_TOKENS, SYNC_MEMOPS,
    BUFFER_ID, IS_MANAGED, DEVICE_ORDINAL, IS_IPC_CAPABLE, RANGE_START, RANGE_SIZE, IS_MAPPED,
    HANDLE_TYPES, IS_RDMA_CAPABLE, ACCESS_FLAGS, POOL_HANDLE, MAPPING_SIZE, MAPPING_BASE, BLOCK_ID,
    CAN_DECOMPRESS,
};
enum { NO_DEVICE_ORDINAL = -2 };
enum { DMA_BUF = 1, THROUGH_PCIE = 1 };

static bool is_attribute(enum attribute attribute) {
    return attribute >= OWNING_CONTEXT && attribute <= CAN_DECOMPRESS && attribute != P2P_TOKENS;
}

static void store(void *out, enum attribute attribute, uint64_t value) {
    switch (attribute) {
    case MEMORY_TYPE: case SYNC_MEMOPS: case IS_MANAGED: case DEVICE_ORDINAL: case IS_IPC_CAPABLE:
    case IS_MAPPED: case IS_RDMA_CAPABLE: case ACCESS_FLAGS: case CAN_DECOMPRESS:
        *(uint32_t *)out = value;
        break;
    default: *(uint64_t *)out = value;
    }
}

static uint64_t value_of(const struct mapping *mapping, enum attribute attribute) {
    const struct context *context = IS_A(CONTEXT, mapping->context);
    const struct pool *pool = IS_A(POOL, mapping->pool);
    const struct physical *physical = mapping->physical;
    bool is_on_host = mapping->owner == HOST;
    switch (attribute) {
    case OWNING_CONTEXT: return (uintptr_t)context;
    case MEMORY_TYPE: return is_on_host && !mapping->is_managed ? HOST_MEMORY : DEVICE_MEMORY;
    case SYNC_MEMOPS: return mapping->syncs_memops;
    case BUFFER_ID:
    case BLOCK_ID: return mapping->buffer_id;
    case IS_MANAGED: return mapping->is_managed;
    case DEVICE_ORDINAL: return !is_on_host ? mapping->owner : context ? context->device : 0;
    case IS_IPC_CAPABLE: return is_plain(mapping);
    case HANDLE_TYPES:
        return physical ? physical->properties.memory.handle_types : pool ? pool->handle_types : 0;
    case IS_RDMA_CAPABLE:
        return physical ? physical->properties.is_rdma_capable : is_plain(mapping);
    case POOL_HANDLE: return (uintptr_t)pool;
    case MAPPING_SIZE: return backed_size(mapping);
    case MAPPING_BASE: return mapping->start;
    default: return 0;
    }
}

/* Leaves `value` alone if there is no answer. */
static CUresult look_up(CUdeviceptr address, enum attribute attribute, uint64_t *value) {
    const struct mapping *mapping = mapping_at(address), *range = reservation_at(address);
    if (!range) range = mapping;
    REQUIRE(range, INVALID_VALUE);
    if (attribute == RANGE_START || attribute == RANGE_SIZE || attribute == IS_MAPPED) {
        *value = attribute == IS_MAPPED ? !!mapping
                                        : attribute == RANGE_START ? range->start : range->size;
        return CUDA_SUCCESS;
    }
    REQUIRE(mapping, INVALID_VALUE);
    if (attribute == DEVICE_POINTER || attribute == ACCESS_FLAGS) {
        struct context *context;
        TRY(current_context(&context));
        enum right right = right_of(context, mapping);
        REQUIRE(right || attribute == ACCESS_FLAGS, INVALID_VALUE);
        *value = attribute == ACCESS_FLAGS ? right : address;
    } else if (attribute == HOST_POINTER) {
        REQUIRE(is_pinned(mapping) || mapping->is_managed, INVALID_VALUE);
        *value = address;
    } else {
        *value = value_of(mapping, attribute);
    }
    return CUDA_SUCCESS;
}

DRIVER_API(cuPointerGetAttribute, , 4000, void *out, enum attribute attribute,
           CUdeviceptr address) {
    BEGIN_CALL();
    REQUIRE(out && is_attribute(attribute), INVALID_VALUE);
    uint64_t value;
    TRY(look_up(address, attribute, &value));
    store(out, attribute, value);
    return CUDA_SUCCESS;
}

/* Gives an empty value wherever the single form gives an error. */
DRIVER_API(cuPointerGetAttributes, , 7000, unsigned count, const enum attribute *attributes,
           void **outs, CUdeviceptr address) {
    BEGIN_CALL();
    REQUIRE(count && attributes && outs, INVALID_VALUE);
    for (unsigned i = 0; i < count; i++) {
        REQUIRE(outs[i] && is_attribute(attributes[i]), INVALID_VALUE);
        uint64_t value = attributes[i] == DEVICE_ORDINAL ? NO_DEVICE_ORDINAL : 0;
        look_up(address, attributes[i], &value);
        store(outs[i], attributes[i], value);
    }
    return CUDA_SUCCESS;
}

DRIVER_API(cuPointerSetAttribute, , 6000, const unsigned *value, enum attribute attribute,
           CUdeviceptr address) {
    BEGIN_CALL();
    struct mapping *mapping = mapping_at(address);
    REQUIRE(value && attribute == SYNC_MEMOPS && mapping, INVALID_VALUE);
    REQUIRE(!mapping->physical, NOT_SUPPORTED);
    mapping->syncs_memops = *value;
    return CUDA_SUCCESS;
}

/* Either within one allocation, or in mappings that cuMemMap made. */
static bool is_on_one_device(CUdeviceptr address, uint64_t size) {
    const struct mapping *first = mapping_at(address);
    if (!first || first->owner == HOST) return false;
    if (!first->physical) return size <= first->start + backed_size(first) - address;
    for (uint64_t done = 0; done < size;) {
        const struct mapping *mapping = mapping_at(address + done);
        if (!mapping || !mapping->physical || mapping->owner != first->owner) return false;
        done = mapping->start + mapping->size - address;
    }
    return true;
}

/* The descriptor is that of an empty file. */
DRIVER_API(cuMemGetHandleForAddressRange, , 11070, int *out, CUdeviceptr address, size_t size,
           int type, uint64_t flags) {
    BEGIN_CALL();
    REQUIRE(out && size && type == DMA_BUF && flags <= THROUGH_PCIE, INVALID_VALUE);
    REQUIRE((address | size) % getpagesize() == 0, INVALID_VALUE);
    REQUIRE(is_on_one_device(address, size), INVALID_VALUE);
    int descriptor = syscall(SYS_memfd_create, "simulated-dma-buf", MFD_CLOEXEC);
    REQUIRE(descriptor >= 0, OPERATING_SYSTEM);
    *out = descriptor;
    return CUDA_SUCCESS;
}
