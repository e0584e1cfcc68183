/* Copies and memsets. */
#include <sys/syscall.h>
#include <unistd.h>

#include "mappings.h"
#include "streams.h"

enum side { ON_DEVICE, ON_HOST, ON_EITHER };
enum waiting { ASYNCHRONOUS, SYNCHRONOUS };
enum { SOURCE_IN_STREAM_ORDER = 1, SOURCE_DURING_CALL, SOURCE_AT_ANY_TIME };
enum { POINTER_OPERAND = 1 };

struct operand_3d {
    int type;
    CUdeviceptr address;
    size_t row_length, layer_height; /* 0 when tightly packed. */
    struct location hint;
};

struct copy_3d {
    struct operand_3d from, to;
    size_t width, height, depth;
    int source_order;
    unsigned flags;
};

static bool cpu_has_mapped(CUdeviceptr address, uint64_t size) {
    uint64_t offset = address % getpagesize();
    return size < INT64_MAX && syscall(SYS_msync, address - offset, offset + size, 0) == 0;
}

static bool is_pageable(CUdeviceptr address, uint64_t size, enum side side) {
    if (side == ON_DEVICE || mapping_at(address)) return false;
    /* A sanitizer's shadow memory may lie at the addresses that the GPU uses. */
    if (side == ON_EITHER && is_device_address(address)) return false;
    return cpu_has_mapped(address, size);
}

/* As on a GPU, even a plain call returns early if it names only device addresses. */
static bool plain_call_waits(const struct operation *operation, const struct context *context) {
    if (operation->to_pageable || operation->from_pageable) return true;
    const struct mapping *to = mapping_at(operation->to), *from = mapping_at(operation->from);
    if ((to && to->syncs_memops) || (from && from->syncs_memops)) return true;
    return is_pinned(to) || is_pinned(from) || context->flags & CONTEXT_SYNC_MEMOPS;
}

static CUresult queue_up(struct operation operation, CUstream stream, enum waiting waiting) {
    struct stream_state state;
    TRY(look_up_stream(stream, &state));
    if (!operation.size) return CUDA_SUCCESS;
    if (!plain_call_waits(&operation, state.position.context)) waiting = ASYNCHRONOUS;
    /* A graph's own allocations have no memory yet, so its addresses are checked when it runs. */
    if (state.capture) {
        REQUIRE(waiting == ASYNCHRONOUS, STREAM_CAPTURE_UNSUPPORTED);
        submit(&state, operation);
        return CUDA_SUCCESS;
    }
    REQUIRE(can_perform(&operation, state.position.context), INVALID_VALUE);
    /* The program may reuse pageable memory as soon as the call returns. */
    if (operation.from_pageable)
        operation.staged = snapshot((void *)operation.from, operation.size);
    submit(&state, operation);
    if (waiting == ASYNCHRONOUS && !operation.to_pageable) return CUDA_SUCCESS;
    wait_until_clear(state.position);
    return context_status(state.position.context);
}

static CUresult copy(CUdeviceptr to, enum side to_side, CUdeviceptr from, enum side from_side,
                     uint64_t size, CUstream stream, enum waiting waiting) {
    BEGIN_CALL();
    struct operation operation = {.kind = COPY, .to = to, .from = from, .size = size};
    operation.to_pageable = is_pageable(to, size, to_side);
    operation.from_pageable = is_pageable(from, size, from_side);
    return queue_up(operation, stream, waiting);
}

static CUresult fill(CUdeviceptr to, uint32_t value, unsigned width, uint64_t count,
                     CUstream stream, enum waiting waiting) {
    BEGIN_CALL();
    REQUIRE(to % width == 0 && count <= UINT64_MAX / width, INVALID_VALUE);
    uint32_t word = value * (width == 1 ? 0x01010101 : width == 2 ? 0x00010001 : 1);
    struct operation operation = {.kind = FILL, .to = to, .size = count * width, .word = word};
    operation.width = width;
    return queue_up(operation, stream, waiting);
}

/* Each of these two macros defines both forms of a call, for both meanings of the null stream. */

#define COPIES(name, suffix, since, to_side, from_side)                                            \
    DRIVER_API(name, suffix, since, CUdeviceptr to, CUdeviceptr from, size_t size) {               \
        return copy(to, to_side, from, from_side, size, STREAM_LEGACY, SYNCHRONOUS);               \
    }                                                                                              \
    DRIVER_API(name, suffix##_ptds, 7000, CUdeviceptr to, CUdeviceptr from, size_t size) {         \
        return copy(to, to_side, from, from_side, size, STREAM_PER_THREAD, SYNCHRONOUS);           \
    }                                                                                              \
    DRIVER_API(name##Async, suffix, since, CUdeviceptr to, CUdeviceptr from, size_t size,          \
               CUstream stream) {                                                                  \
        return copy(to, to_side, from, from_side, size, stream, ASYNCHRONOUS);                     \
    }                                                                                              \
    DRIVER_API(name##Async, suffix##_ptsz, 7000, CUdeviceptr to, CUdeviceptr from, size_t size,    \
               CUstream stream) {                                                                  \
        return copy(to, to_side, from, from_side, size, per_thread(stream), ASYNCHRONOUS);         \
    }

#define MEMSETS(name, type)                                                                        \
    DRIVER_API(name, _v2, 3020, CUdeviceptr to, type value, size_t count) {                        \
        return fill(to, value, sizeof value, count, STREAM_LEGACY, SYNCHRONOUS);                   \
    }                                                                                              \
    DRIVER_API(name, _v2_ptds, 7000, CUdeviceptr to, type value, size_t count) {                   \
        return fill(to, value, sizeof value, count, STREAM_PER_THREAD, SYNCHRONOUS);               \
    }                                                                                              \
    DRIVER_API(name##Async, , 3020, CUdeviceptr to, type value, size_t count, CUstream stream) {   \
        return fill(to, value, sizeof value, count, stream, ASYNCHRONOUS);                         \
    }                                                                                              \
    DRIVER_API(name##Async, _ptsz, 7000, CUdeviceptr to, type value, size_t count,                 \
               CUstream stream) {                                                                  \
        return fill(to, value, sizeof value, count, per_thread(stream), ASYNCHRONOUS);             \
    }

COPIES(cuMemcpy, , 4000, ON_EITHER, ON_EITHER)
COPIES(cuMemcpyHtoD, _v2, 3020, ON_DEVICE, ON_HOST)
COPIES(cuMemcpyDtoH, _v2, 3020, ON_HOST, ON_DEVICE)
COPIES(cuMemcpyDtoD, _v2, 3020, ON_DEVICE, ON_DEVICE)
MEMSETS(cuMemsetD8, uint8_t)
MEMSETS(cuMemsetD16, uint16_t)
MEMSETS(cuMemsetD32, uint32_t)

static CUresult copy_in_order(CUdeviceptr to, CUdeviceptr from, uint64_t size, int source_order,
                              CUstream stream) {
    REQUIRE(source_order >= SOURCE_IN_STREAM_ORDER && source_order <= SOURCE_AT_ANY_TIME,
            INVALID_VALUE);
    enum waiting waiting = source_order == SOURCE_DURING_CALL ? SYNCHRONOUS : ASYNCHRONOUS;
    return copy(to, ON_EITHER, from, ON_EITHER, size, stream, waiting);
}

/* The attributes begin with the source's order. The others are hints. */
DRIVER_API(cuMemcpyWithAttributesAsync, , 13020, CUdeviceptr to, CUdeviceptr from, size_t size,
           const int *attributes, CUstream stream) {
    REQUIRE(attributes, INVALID_VALUE);
    return copy_in_order(to, from, size, *attributes, stream);
}

DRIVER_API(cuMemcpyWithAttributesAsync, _ptsz, 13020, CUdeviceptr to, CUdeviceptr from, size_t size,
           const int *attributes, CUstream stream) {
    return cuMemcpyWithAttributesAsync(to, from, size, attributes, per_thread(stream));
}

static CUdeviceptr row_of(const struct copy_3d *box, const struct operand_3d *operand, size_t row) {
    size_t length = operand->row_length ? operand->row_length : box->width;
    size_t height = operand->layer_height ? operand->layer_height : box->height;
    return operand->address + (row / box->height * height + row % box->height) * length;
}

DRIVER_API(cuMemcpy3DWithAttributesAsync, , 13020, const struct copy_3d *box, uint64_t flags,
           CUstream stream) {
    REQUIRE(box && !flags && box->width && box->height && box->depth, INVALID_VALUE);
    REQUIRE(box->from.type == POINTER_OPERAND && box->to.type == POINTER_OPERAND, NOT_SUPPORTED);
    for (size_t row = 0; row < box->height * box->depth; row++)
        TRY(copy_in_order(row_of(box, &box->to, row), row_of(box, &box->from, row), box->width,
                          box->source_order, stream));
    return CUDA_SUCCESS;
}

DRIVER_API(cuMemcpy3DWithAttributesAsync, _ptsz, 13020, const struct copy_3d *box, uint64_t flags,
           CUstream stream) {
    return cuMemcpy3DWithAttributesAsync(box, flags, per_thread(stream));
}
