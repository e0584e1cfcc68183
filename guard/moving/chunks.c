#include "moving/chunks.h"

#include "memory/contexts.h"

bool gpu_enter(int gpu) {
    CUcontext context = context_on(gpu);
    return context && real()->cuCtxSetCurrent(context) == CUDA_SUCCESS;
}

static CUresult map(CUhandle handle, CUdeviceptr address, int64_t size,
                    const struct rights *rights) {
    CUresult result = real()->cuMemMap(address, size, 0, handle, 0);
    if (result != CUDA_SUCCESS) return result;
    result = rights_apply(rights, address, size);
    if (result != CUDA_SUCCESS) checked(real()->cuMemUnmap(address, size), "unmap memory");
    return result;
}

bool view_memory(struct view *view, CUhandle handle, int64_t size, int gpu) {
    struct rights rights = {0};
    rights.of[device_of(gpu)] = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    CUdeviceptr address;
    *view = (struct view){0};
    if (real()->cuMemAddressReserve(&address, size, 0, 0, 0) != CUDA_SUCCESS) return false;
    if (map(handle, address, size, &rights) == CUDA_SUCCESS)
        *view = (struct view){address, size, true};
    else checked(real()->cuMemAddressFree(address, size), "free addresses");
    return view->address;
}

bool view_chunk(struct view *view, const struct chunk *chunk) {
    const struct block *block = chunk->block;
    for (struct mapping *mapping = block->mappings; mapping; mapping = mapping->next) {
        if (mapping->rights.of[device_of(block->gpu)] != CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
            continue;
        *view = (struct view){mapping->address + chunk->offset, chunk->size, false};
        return true;
    }
    return view_memory(view, chunk->handle, chunk->size, block->gpu);
}

void view_close(struct view *view) {
    if (view->is_temporary &&
        checked(real()->cuMemUnmap(view->address, view->size), "unmap memory"))
        checked(real()->cuMemAddressFree(view->address, view->size), "free addresses");
    *view = (struct view){0};
}

static CUresult map_in(const struct mapping *mapping, const struct chunk *chunk, CUhandle handle) {
    return map(handle, mapping->address + chunk->offset, chunk->size, &mapping->rights);
}

static CUresult unmap_in(const struct mapping *mapping, const struct chunk *chunk) {
    return real()->cuMemUnmap(mapping->address + chunk->offset, chunk->size);
}

bool chunk_map(const struct chunk *chunk, CUhandle handle) {
    struct mapping *first = chunk->block->mappings, *failed = first;
    while (failed && map_in(failed, chunk, handle) == CUDA_SUCCESS) failed = failed->next;
    for (; failed && first != failed; first = first->next)
        checked(unmap_in(first, chunk), "unmap memory");
    return !failed;
}

bool chunk_unmap(const struct chunk *chunk) {
    struct mapping *first = chunk->block->mappings, *failed = first;
    while (failed && unmap_in(failed, chunk) == CUDA_SUCCESS) failed = failed->next;
    for (; failed && first != failed; first = first->next)
        checked(map_in(first, chunk, chunk->handle), "put memory back after a failed move");
    return !failed;
}

/* The program's work would fault on a chunk that is left as a failed move left it, so this insists.
 * Page tables take GPU memory, which may be short only for a moment. */
const char *chunk_put_back(struct chunk *chunk) {
    enum { TRIES = 100, PAUSE_US = 10000 };
    for (int tries = 0; tries < TRIES; tries++, sleep_us(PAUSE_US))
        if (chunk_map(chunk, chunk->handle)) return "the driver could not copy or map the memory";
    complain("the driver would not put memory back after a failed move");
    block_pin(chunk->block, true);
    return "the driver could neither move the memory nor put it back";
}

bool chunk_copy_to(const struct chunk *chunk, CUdeviceptr address) {
    struct view from;
    bool is_copied = view_chunk(&from, chunk) &&
                     real()->cuMemcpyDtoDAsync_v2(address, from.address, chunk->size,
                                                  PER_THREAD_STREAM) == CUDA_SUCCESS &&
                     real()->cuStreamSynchronize(PER_THREAD_STREAM) == CUDA_SUCCESS;
    view_close(&from);
    return is_copied;
}

static const char *replace(struct chunk *chunk, CUhandle handle) {
    struct view to;
    bool is_copied = view_memory(&to, handle, chunk->size, chunk->block->gpu) &&
                     chunk_copy_to(chunk, to.address);
    view_close(&to);
    if (!is_copied || !chunk_unmap(chunk)) return "the driver could not copy or map the memory";
    return chunk_map(chunk, handle) ? NULL : chunk_put_back(chunk);
}

const char *chunk_move(struct chunk *chunk, enum place place) {
    CUhandle handle;
    if (chunk_create_memory(chunk, place, &handle) != CUDA_SUCCESS)
        return place == ON_HOST ? "host memory could not be had" : "the GPU had no room";
    const char *fault = replace(chunk, handle);
    bool is_released =
        checked(real()->cuMemRelease(fault ? handle : chunk->handle), "release memory");
    if (fault) return fault;
    chunk->handle = handle;
    chunk_set_place(chunk, place);
    return is_released ? NULL : "the driver did not release the memory that was moved";
}
