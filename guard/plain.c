/* Plain, pitched and managed allocations, and arrays. */
#include "records.h"
#include "spill.h"

enum { PITCH = 512, ARRAY_SPARSE = 0x40, ARRAY_DEFERRED_MAPPING = 0x80 };

static struct attempt attempt_here(enum kind kind, uint64_t size) {
    int64_t bytes = round_up(size, size > MIB ? PAGE : PITCH); /* small ones share a page */
    return (struct attempt){.gpu = gpu_of_current_context(), .kind = kind, .bytes = bytes};
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
    struct attempt attempt = attempt_here(ALLOCATED, size);
    while (attempt_next(&attempt)) attempt.result = spill_allocate(attempt.gpu, address, size);
    return records_keep(&attempt, ADDRESSES, address, current_context());
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                            unsigned element) {
    struct attempt attempt = attempt_here(ALLOCATED, product(round_up(width, PITCH), height));
    while (attempt_next(&attempt))
        attempt.result = cuda()->cuMemAllocPitch_v2(address, pitch, width, height, element);
    return records_keep(&attempt, ADDRESSES, address, current_context());
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags) {
    struct attempt attempt = attempt_here(MANAGED, size);
    while (attempt_next(&attempt)) attempt.result = cuda()->cuMemAllocManaged(address, size, flags);
    return records_keep(&attempt, ADDRESSES, address, current_context());
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    struct record record = records_begin_free(ADDRESSES, address);
    CUresult result;
    if (!spill_free(address, &result)) result = cuda()->cuMemFree_v2(address);
    return records_end_free(record, result);
}

/* Compressed and video formats count as a byte a texel; NVML's figure adds what is missing. */
static uint64_t texel_size(unsigned format, unsigned channels) {
    switch (format) {
    case 0x01: case 0x08: case 0xc0 ... 0xc2: case 0xc6 ... 0xc8: return channels;
    case 0x02: case 0x09: case 0x10: case 0xc3 ... 0xc5: case 0xc9 ... 0xcb: return 2 * channels;
    case 0x03: case 0x0a: case 0x20: return 4 * channels;
    default: return 1;
    }
}

static uint64_t array_size(const struct array_3d *array, unsigned levels) {
    if (!array || array->flags & (ARRAY_SPARSE | ARRAY_DEFERRED_MAPPING)) return 0;
    enum { LAYERED_OR_CUBEMAP = 0x05 };
    uint64_t size = 0;
    for (unsigned level = 0; level < min(levels, 32); level++) {
        uint64_t depth = array->flags & LAYERED_OR_CUBEMAP ? array->depth : array->depth >> level;
        uint64_t texels = product(product(max(1, round_up(array->width >> level, 1)),
                                          max(1, round_up(array->height >> level, 1))),
                                  max(1, round_up(depth, 1)));
        size += round_up(product(texels, texel_size(array->format, array->channels)), 1);
    }
    return size;
}

CUresult cuArrayCreate_v2(CUarray *array, const struct array_2d *shape) {
    uint64_t size = !shape ? 0 : array_size(&(struct array_3d){
        shape->width, shape->height, 0, shape->format, shape->channels, 0}, 1);
    struct attempt attempt = attempt_here(ALLOCATED, size);
    while (attempt_next(&attempt)) attempt.result = cuda()->cuArrayCreate_v2(array, shape);
    return records_keep(&attempt, ARRAYS, array, current_context());
}

CUresult cuArray3DCreate_v2(CUarray *array, const struct array_3d *shape) {
    struct attempt attempt = attempt_here(ALLOCATED, array_size(shape, 1));
    while (attempt_next(&attempt)) attempt.result = cuda()->cuArray3DCreate_v2(array, shape);
    return records_keep(&attempt, ARRAYS, array, current_context());
}

CUresult cuMipmappedArrayCreate(CUarray *array, const struct array_3d *shape, unsigned levels) {
    struct attempt attempt = attempt_here(ALLOCATED, array_size(shape, levels));
    while (attempt_next(&attempt))
        attempt.result = cuda()->cuMipmappedArrayCreate(array, shape, levels);
    return records_keep(&attempt, ARRAYS, array, current_context());
}

CUresult cuArrayDestroy(CUarray array) {
    struct record record = records_begin_free(ARRAYS, (uintptr_t)array);
    return records_end_free(record, cuda()->cuArrayDestroy(array));
}

CUresult cuMipmappedArrayDestroy(CUarray array) {
    struct record record = records_begin_free(ARRAYS, (uintptr_t)array);
    return records_end_free(record, cuda()->cuMipmappedArrayDestroy(array));
}
