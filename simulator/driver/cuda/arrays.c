/* Arrays: plain memory behind a handle, with no padding. */
#include "driver.h"

struct array_2d {
    size_t width, height;
    unsigned format, channels;
};

struct array_3d {
    size_t width, height, depth;
    unsigned format, channels, flags;
};

enum { LAYERED = 0x01, CUBEMAP = 0x04, SPARSE = 0x40, MAPPED_LATER = 0x80 };
#define MAX_EXTENT (1 << 17)

static unsigned channel_size(unsigned format) {
    switch (format) {
    case 0x01: case 0x08: return 1;
    case 0x02: case 0x09: case 0x10: return 2;
    case 0x03: case 0x0a: case 0x20: return 4;
    default: return 0;
    }
}

static CUresult create(enum kind kind, uint64_t *handle, const struct array_3d *shape,
                       unsigned levels) {
    BEGIN_CALL();
    REQUIRE(handle && shape && shape->width && channel_size(shape->format), INVALID_VALUE);
    REQUIRE(shape->channels == 1 || shape->channels == 2 || shape->channels == 4, INVALID_VALUE);
    REQUIRE(larger(shape->width, larger(shape->height, shape->depth)) <= MAX_EXTENT, INVALID_VALUE);
    uint64_t elements = 0;
    for (unsigned level = 0; level < larger(levels, 1); level++) {
        uint64_t width = shape->width >> level, height = shape->height >> level;
        uint64_t depth = shape->depth >> level;
        if (!width && !height && !depth) break;
        if (shape->flags & (LAYERED | CUBEMAP)) depth = shape->depth;
        elements += larger(width, 1) * larger(height, 1) * larger(depth, 1);
    }
    if (shape->flags & (SPARSE | MAPPED_LATER)) elements = 0;
    return allocate(kind, elements * shape->channels * channel_size(shape->format), false, handle);
}

static CUresult destroy(enum kind kind, struct allocation *array) {
    BEGIN_CALL();
    REQUIRE(IS_A(kind, array), INVALID_HANDLE);
    release(array);
    return CUDA_SUCCESS;
}

DRIVER_API(cuArrayCreate, _v2, 3020, uint64_t *handle, const struct array_2d *flat) {
    REQUIRE(flat, INVALID_VALUE);
    struct array_3d shape = {flat->width, flat->height, 0, flat->format, flat->channels, 0};
    return create(ARRAY, handle, &shape, 1);
}

DRIVER_API(cuArray3DCreate, _v2, 3020, uint64_t *handle, const struct array_3d *shape) {
    return create(ARRAY, handle, shape, 1);
}

DRIVER_API(cuMipmappedArrayCreate, , 5000, uint64_t *handle, const struct array_3d *shape,
           unsigned levels) {
    return create(MIPMAP, handle, shape, levels);
}

DRIVER_API(cuArrayDestroy, , 2000, struct allocation *array) { return destroy(ARRAY, array); }

DRIVER_API(cuMipmappedArrayDestroy, , 5000, struct allocation *array) {
    return destroy(MIPMAP, array);
}
