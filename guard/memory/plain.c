/* Plain, pitched and managed allocations. */
#include "memory/plain.h"

#include "accounting/records.h"
#include "moving/arenas.h"
#include "moving/regions.h"

enum { PITCH = 512 };

struct attempt attempt_here(enum kind kind, uint64_t size) {
    /* Small ones share a page. */
    int64_t bytes = size > MIB ? round_up(size, PAGE) : round_up(size, PITCH);
    return (struct attempt){.gpu = gpu_of_current_context(), .kind = kind, .bytes = bytes};
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
    struct attempt attempt = attempt_here(ALLOCATED, size);
    attempt.may_overflow = regions_take(size);
    while (attempt_next(&attempt))
        attempt.result = attempt.may_overflow ? regions_allocate(&attempt, address, size)
                                              : real()->cuMemAlloc_v2(address, size);
    return records_keep(&attempt, ADDRESSES, address, current_context());
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                            unsigned element) {
    uint64_t size = product(round_up(width, PITCH), height);
    if (pitch && (element == 4 || element == 8 || element == 16) && regions_take(size)) {
        *pitch = round_up(width, PITCH);
        return cuMemAlloc_v2(address, size);
    }
    struct attempt attempt = attempt_here(ALLOCATED, size);
    while (attempt_next(&attempt))
        attempt.result = real()->cuMemAllocPitch_v2(address, pitch, width, height, element);
    return records_keep(&attempt, ADDRESSES, address, current_context());
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags) {
    struct attempt attempt = attempt_here(MANAGED, size);
    while (attempt_next(&attempt)) attempt.result = real()->cuMemAllocManaged(address, size, flags);
    return records_keep(&attempt, ADDRESSES, address, current_context());
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    if (arenas_free_now(address)) return CUDA_SUCCESS;
    struct record record = records_begin_free(ADDRESSES, address);
    return records_end_free(record,
                            regions_free(address) ? CUDA_SUCCESS : real()->cuMemFree_v2(address));
}

/* The first versions of these calls have addresses of 32 bits. */

static CUresult keep_narrow(const struct attempt *attempt, const unsigned *address) {
    CUdeviceptr wide = attempt->result == CUDA_SUCCESS ? *address : 0;
    return records_keep(attempt, ADDRESSES, &wide, current_context());
}

CUresult cuMemAlloc(unsigned *address, unsigned size) {
    struct attempt attempt = attempt_here(ALLOCATED, size);
    while (attempt_next(&attempt)) attempt.result = real()->cuMemAlloc(address, size);
    return keep_narrow(&attempt, address);
}

CUresult cuMemAllocPitch(unsigned *address, unsigned *pitch, unsigned width, unsigned height,
                         unsigned element) {
    struct attempt attempt = attempt_here(ALLOCATED, product(round_up(width, PITCH), height));
    while (attempt_next(&attempt))
        attempt.result = real()->cuMemAllocPitch(address, pitch, width, height, element);
    return keep_narrow(&attempt, address);
}

CUresult cuMemFree(unsigned address) {
    struct record record = records_begin_free(ADDRESSES, address);
    return records_end_free(record, real()->cuMemFree(address));
}
