#include "moving/segments.h"

#include <stdlib.h>

#include "accounting/ledger.h"

static void unmake(struct slab *slab, bool is_mapped) {
    struct block *block = slab->mapping.block;
    block_retire(block);
    if (is_mapped) mapping_remove(&slab->mapping);
    *ledger_note(block->gpu, IN_ARENAS) -= SLAB_SIZE;
    block_destroy(block);
}

void slab_destroy(struct slab *slab) {
    int gpu = slab->mapping.block->gpu;
    unmake(slab, true);
    ledger_release(gpu, ALLOCATED, SLAB_SIZE);
}

void segment_destroy(struct segment *segment) {
    if (segment->address)
        checked(real()->cuMemAddressFree(segment->address, segment->count * SLAB_SIZE),
                "free addresses");
    for (struct span *span = segment->lowest, *above; span; span = above) {
        above = span->above;
        free(span);
    }
    free(segment);
}

static CUresult add_slab(struct segment *segment, struct attempt part,
                         const struct rights *rights) {
    struct allocation_properties properties = block_properties(part.gpu);
    struct slab *slab = &segment->slabs[segment->living];
    slab->mapping = (struct mapping){.address = segment->address + segment->living * SLAB_SIZE,
                                     .size = SLAB_SIZE,
                                     .rights = *rights,
                                     .origin = FROM_POOL,
                                     .owner = segment,
                                     .starts_range = !segment->living};
    part.bytes = SLAB_SIZE;
    CUresult result = block_create(&slab->mapping.block, &part, &properties);
    if (result != CUDA_SUCCESS) return result;
    *ledger_note(part.gpu, IN_ARENAS) += SLAB_SIZE;
    result = mapping_make(&slab->mapping);
    if (result == CUDA_SUCCESS) segment->living++;
    else unmake(slab, false);
    return result;
}

CUresult segment_create(struct segment **made, const struct attempt *attempt,
                        const struct rights *rights) {
    size_t count = attempt->bytes / SLAB_SIZE;
    struct segment *segment = calloc(1, sizeof *segment + count * sizeof *segment->slabs);
    if (!segment) return CUDA_ERROR_OUT_OF_MEMORY;
    segment->count = count;
    segment->lowest = calloc(1, sizeof *segment->lowest);
    CUresult result = segment->lowest
                          ? real()->cuMemAddressReserve(&segment->address, attempt->bytes, 0, 0, 0)
                          : CUDA_ERROR_OUT_OF_MEMORY;
    while (result == CUDA_SUCCESS && segment->living < count)
        result = add_slab(segment, *attempt, rights);
    if (result != CUDA_SUCCESS) {
        while (segment->living) unmake(&segment->slabs[--segment->living], true);
        segment_destroy(segment);
        return result;
    }
    *segment->lowest = (struct span){segment->address, attempt->bytes, .segment = segment};
    *made = segment;
    return CUDA_SUCCESS;
}
