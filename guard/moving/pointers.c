/* Describes blocks as the program made them, whatever chunks they are of and wherever those lie. */
#include "moving/arenas.h"
#include "moving/atlas.h"
#include "moving/ipc.h"
#include "moving/regions.h"

static struct range allocation_around(const struct mapping *mapping, CUdeviceptr address) {
    if (mapping->origin == FROM_POOL) return arenas_allocation_around(mapping, address);
    const struct region *region = mapping->origin == PLAIN ? mapping->owner : NULL;
    return (struct range){mapping->address, region ? region->size : (size_t)mapping->size};
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *size, CUdeviceptr address) {
    struct mapping *mapping = mapping_at(address);
    struct range range = mapping ? allocation_around(mapping, address) : ipc_import_around(address);
    if (!range.size) return real()->cuMemGetAddressRange_v2(base, size, address);
    if (base) *base = range.address;
    if (size) *size = range.size;
    return CUDA_SUCCESS;
}

#define ANSWER(type, what) (*(type *)value = (what), true)

/* Whether it has. Of a flag, whose width is not documented, the driver has written the rest. */
static bool mend(const struct mapping *mapping, CUdeviceptr address, int attribute, void *value) {
    bool is_plain = mapping->origin == PLAIN, is_pooled = mapping->origin == FROM_POOL;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: return ANSWER(unsigned, CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return ANSWER(int, device_of(mapping->block->gpu));
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR: return ANSWER(CUdeviceptr, mapping->address);
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE: return ANSWER(size_t, mapping->size);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        return ANSWER(uint64_t, HUGE_SIZE + mapping->block->number);
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return is_plain && ANSWER(CUcontext, ((struct region *)mapping->owner)->context);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE: return is_plain && ANSWER(char, true);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        return is_pooled && ANSWER(CUpool, arenas_pool_of(mapping));
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        return ANSWER(
            char, is_plain || is_pooled ? 0 : mapping->block->properties.placement.handle_types);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return (is_plain || is_pooled) &&
               ANSWER(CUdeviceptr, allocation_around(mapping, address).address);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return (is_plain || is_pooled) && ANSWER(size_t, allocation_around(mapping, address).size);
    default: return false;
    }
}

CUresult cuPointerGetAttribute(void *value, int attribute, CUdeviceptr address) {
    CUresult result = real()->cuPointerGetAttribute(value, attribute, address);
    struct mapping *mapping = value ? mapping_at(address) : NULL;
    return mapping && mend(mapping, address, attribute, value) ? CUDA_SUCCESS : result;
}

CUresult cuPointerGetAttributes(unsigned count, int *attributes, void **values,
                                CUdeviceptr address) {
    CUresult result = real()->cuPointerGetAttributes(count, attributes, values, address);
    struct mapping *mapping = result == CUDA_SUCCESS ? mapping_at(address) : NULL;
    for (unsigned i = 0; mapping && i < count; i++)
        mend(mapping, address, attributes[i], values[i]);
    return result;
}
