/* Arrays, whose size follows from their shape. */
#include "accounting/records.h"
#include "memory/plain.h"

/* Compressed and video formats count as a byte a texel; NVML's figure adds what is missing. */
static uint64_t texel_size(unsigned format, uint64_t channels) {
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
    case CU_AD_FORMAT_UNORM_INT8X1 ... CU_AD_FORMAT_UNORM_INT8X4:
    case CU_AD_FORMAT_SNORM_INT8X1 ... CU_AD_FORMAT_SNORM_INT8X4: return channels;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
    case CU_AD_FORMAT_UNORM_INT16X1 ... CU_AD_FORMAT_UNORM_INT16X4:
    case CU_AD_FORMAT_SNORM_INT16X1 ... CU_AD_FORMAT_SNORM_INT16X4: return 2 * channels;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT: return 4 * channels;
    default: return 1;
    }
}

static uint64_t extent(uint64_t texels) { return max(1, round_up(texels, 1)); }

static uint64_t array_size(struct array_3d array, unsigned levels) {
    if (array.flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)) return 0;
    bool has_layers = array.flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
    uint64_t size = 0;
    for (unsigned level = 0; level < min(levels, 32); level++) {
        uint64_t area = product(extent(array.width >> level), extent(array.height >> level));
        uint64_t texels = product(area, extent(has_layers ? array.depth : array.depth >> level));
        size += round_up(product(texels, texel_size(array.format, array.channels)), 1);
    }
    return size;
}

#define FLAT(shape)                                                                                \
    (struct array_3d){(shape)->width, (shape)->height, 0, (shape)->format, (shape)->channels, 0}
#define DEEP(shape)                                                                                \
    (struct array_3d) {                                                                            \
        (shape)->width, (shape)->height, (shape)->depth, (shape)->format, (shape)->channels,       \
            (shape)->flags                                                                         \
    }
#define CREATE(name, widen, levels, ...)                                                           \
    struct attempt attempt =                                                                       \
        attempt_here(ALLOCATED, shape ? array_size(widen(shape), levels) : 0);                     \
    while (attempt_next(&attempt)) attempt.result = real()->name(array, __VA_ARGS__);              \
    return records_keep(&attempt, ARRAYS, (const void *)array, current_context())

CUresult cuArrayCreate(CUarray *array, const struct legacy_array_2d *shape) {
    CREATE(cuArrayCreate, FLAT, 1, shape);
}

CUresult cuArrayCreate_v2(CUarray *array, const struct array_2d *shape) {
    CREATE(cuArrayCreate_v2, FLAT, 1, shape);
}

CUresult cuArray3DCreate(CUarray *array, const struct legacy_array_3d *shape) {
    CREATE(cuArray3DCreate, DEEP, 1, shape);
}

CUresult cuArray3DCreate_v2(CUarray *array, const struct array_3d *shape) {
    CREATE(cuArray3DCreate_v2, DEEP, 1, shape);
}

CUresult cuMipmappedArrayCreate(CUarray *array, const struct array_3d *shape, unsigned levels) {
    CREATE(cuMipmappedArrayCreate, DEEP, levels, shape, levels);
}

CUresult cuArrayDestroy(CUarray array) {
    struct record record = records_begin_free(ARRAYS, (uintptr_t)array);
    return records_end_free(record, real()->cuArrayDestroy(array));
}

CUresult cuMipmappedArrayDestroy(CUarray array) {
    struct record record = records_begin_free(ARRAYS, (uintptr_t)array);
    return records_end_free(record, real()->cuMipmappedArrayDestroy(array));
}
