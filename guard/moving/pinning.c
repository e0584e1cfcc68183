#include "moving/pinning.h"

#include "accounting/ledger.h"
#include "accounting/records.h"
#include "accounting/sizes.h"
#include "gate/captures.h"
#include "gate/gate.h"
#include "moving/atlas.h"
#include "moving/chunks.h"
#include "moving/move.h"

#define PAUSE_NS (20000 * NS_PER_MS)

static int64_t bytes_on_host(const struct block *block) {
    int64_t bytes = 0;
    for (size_t i = 0; i < block->count; i++)
        if (block->chunks[i].place != ON_GPU) bytes += block->chunks[i].size;
    return bytes;
}

static bool bring_home(struct block *block) {
    for (struct chunk *chunk = block->chunks; chunk < block->chunks + block->count; chunk++)
        if (chunk->place != ON_GPU &&
            (!move_make_room(block->gpu, chunk->size) || chunk_move(chunk, ON_GPU)))
            return false;
    return true;
}

/* Without room for it twice, it goes by way of the host. */
static bool make_room_to_join(struct block *block) {
    int gpu = block->gpu;
    int64_t spilled = bytes_on_host(block);
    if (ledger_usage(gpu).total - spilled + block->size <= share_of(gpu)->limit &&
        gpu_has_room(gpu, block->size))
        return true;
    if (!attempt_host_memory(gpu, block->size - spilled)) return false;
    for (struct chunk *chunk = block->chunks; chunk < block->chunks + block->count; chunk++)
        if (chunk->place == ON_GPU && chunk_move(chunk, ON_HOST)) return false;
    return !spilled || move_make_room(gpu, spilled);
}

static bool replace_chunks(struct block *block, const struct chunk *whole) {
    struct view to;
    bool is_good = view_memory(&to, whole->handle, whole->size, block->gpu);
    for (size_t i = 0; i < block->count && is_good; i++)
        is_good = chunk_copy_to(&block->chunks[i], to.address + block->chunks[i].offset);
    view_close(&to);
    size_t unmapped = 0;
    while (is_good && unmapped < block->count && chunk_unmap(&block->chunks[unmapped])) unmapped++;
    if (unmapped == block->count && chunk_map(whole, whole->handle)) return true;
    while (unmapped--) chunk_put_back(&block->chunks[unmapped]);
    return false;
}

static bool join(struct block *block) {
    struct chunk whole = {block, .size = block->size};
    if (!make_room_to_join(block) ||
        chunk_create_memory(&whole, ON_GPU, &whole.handle) != CUDA_SUCCESS)
        return false;
    if (!replace_chunks(block, &whole)) {
        checked(real()->cuMemRelease(whole.handle), "release memory");
        return false;
    }
    for (struct chunk *chunk = block->chunks; chunk < block->chunks + block->count; chunk++) {
        checked(real()->cuMemRelease(chunk->handle), "release memory");
        chunk_set_place(chunk, ON_GPU);
    }
    block->chunks[0] = whole;
    block->count = 1;
    return true;
}

static bool is_ready(const struct block *block, bool as_one) {
    return !bytes_on_host(block) && (!as_one || block->count == 1);
}

/* A program may make a handle before it has any context, and a copy needs one. */
static bool rearrange(struct block *block, bool as_one) {
    CUcontext own = (CUcontext)current_context(), primary = NULL;
    bool has_context = gpu_enter(block->gpu) ||
                       (real()->cuDevicePrimaryCtxRetain(&primary, device_of(block->gpu)) == 0 &&
                        real()->cuCtxSetCurrent(primary) == CUDA_SUCCESS);
    ledger_begin();
    bool is_done = has_context && (as_one && block->count > 1 ? join(block) : bring_home(block));
    ledger_end();
    checked(real()->cuCtxSetCurrent(own), "restore the current context");
    if (primary) real()->cuDevicePrimaryCtxRelease_v2(device_of(block->gpu));
    return is_done;
}

static CUresult pause_and_rearrange(struct block *block, bool as_one) {
    const char *fault =
        captures_are_on() ? "a graph is being captured" : move_pause(now_ns() + PAUSE_NS);
    bool is_done = !fault && rearrange(block, as_one);
    move_go_on();
    if (is_done) return CUDA_SUCCESS;
    complain("cannot share memory that must be moved first: %s", fault ? fault : "it has no room");
    return fault ? CUDA_ERROR_NOT_SUPPORTED : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult pin(struct block *block, bool as_one) {
    if (block->is_pinned && is_ready(block, as_one)) return CUDA_SUCCESS;
    int depth = gate_step_out();
    move_take_turn();
    bool was_pinned = block->is_pinned;
    block_pin(block, true);
    CUresult result = is_ready(block, as_one) ? CUDA_SUCCESS : pause_and_rearrange(block, as_one);
    if (result != CUDA_SUCCESS) block_pin(block, was_pinned);
    move_end_turn();
    gate_step_in(depth);
    return result;
}

CUresult pin_range(CUdeviceptr address, size_t size, bool as_one) {
    CUresult result = CUDA_SUCCESS;
    struct mapping *mapping;
    for (CUdeviceptr at = address;
         at - address < size && result == CUDA_SUCCESS && (mapping = mapping_at(at));
         at = mapping->address + mapping->size)
        result = pin(mapping->block, as_one);
    return result;
}
