/* Async and pool allocations. Only the growth of a pool is charged, and most calls cause none. */
#include "accounting/ledger.h"
#include "accounting/records.h"
#include "gate/captures.h"
#include "memory/pools.h"
#include "moving/arenas.h"
#include "moving/regions.h"

static CUresult call_driver(CUdeviceptr *address, size_t size, CUpool pool, CUstream stream) {
    return pool ? real()->cuMemAllocFromPoolAsync(address, size, pool, stream)
                : real()->cuMemAllocAsync(address, size, stream);
}

static CUresult grow(int gpu, uint64_t growth, CUdeviceptr *address, size_t size, CUpool pool,
                     CUstream stream) {
    struct attempt attempt = {.gpu = gpu, .kind = POOLED, .bytes = round_up(growth, POOL_STEP)};
    while (attempt_next(&attempt)) attempt.result = call_driver(address, size, pool, stream);
    return attempt.result;
}

/* Counts on the pool's idle memory, and undoes the allocation if holes took it past the limit. */
static CUresult reuse(int gpu, int64_t idle, CUdeviceptr *address, size_t size, CUpool pool,
                      CUstream stream) {
    int64_t growth = round_up(max(0, round_up(size, 1) - idle), POOL_STEP);
    int64_t pooled = ledger_own(gpu, POOLED);
    CUresult result = grow(gpu, growth, address, size, pool, stream);
    if (result != CUDA_SUCCESS || ledger_own(gpu, POOLED) <= pooled + growth ||
        ledger_usage(gpu).total <= share_of(gpu)->limit || !ledger_begin())
        return result;
    /* What cannot be freed is better given to the program than lost. It is counted either way. */
    if (checked(real()->cuMemFreeAsync(*address, stream), "undo an allocation over the limit")) {
        result = real()->cuStreamSynchronize(stream);
        if (result == CUDA_SUCCESS) result = CUDA_ERROR_OUT_OF_MEMORY;
        pools_trim(gpu);
    }
    ledger_end();
    return result;
}

/* A managed pool's idle memory gives way to anybody, so only its allocations are charged. */
static CUresult allocate_managed(int gpu, CUdeviceptr *address, size_t size, CUpool pool,
                                 CUstream stream) {
    if (!size || stream_is_capturing(stream)) return call_driver(address, size, pool, stream);
    struct attempt attempt = {.gpu = gpu == NO_GPU ? gpu_of_stream(stream) : gpu,
                              .kind = MANAGED,
                              .bytes = round_up(size, 1)};
    while (attempt_next(&attempt)) attempt.result = call_driver(address, size, pool, stream);
    return records_keep(&attempt, ADDRESSES, address, NO_CONTEXT);
}

/* What is captured becomes a node, which the driver serves. */
static struct arena *arena_for(int gpu, CUpool pool, CUstream stream) {
    if (!blocks_may_be_made() || (captures_are_on() && stream_is_capturing(stream))) return NULL;
    if (!pool && real()->cuDeviceGetMemPool(&pool, device_of(gpu)) != CUDA_SUCCESS) return NULL;
    return place_of_pool(pool).can_move ? arena_of(pool, gpu) : NULL;
}

static CUresult allocate(CUdeviceptr *address, size_t size, CUpool pool, CUstream stream) {
    if (!address) return call_driver(address, size, pool, stream);
    struct pool_place place =
        pool ? place_of_pool(pool) : (struct pool_place){.gpu = gpu_of_stream(stream)};
    int gpu = place.gpu;
    if (place.is_managed) return allocate_managed(gpu, address, size, pool, stream);
    if (gpu < 0) return grow(gpu, size, address, size, pool, stream);
    pools_watch(gpu);
    struct arena *arena = size ? arena_for(gpu, pool, stream) : NULL;
    if (arena) return arena_allocate(arena, address, size, stream);

    /* With room for the pool to grow by the whole size, there is nothing to ask it first. */
    struct attempt quick = {
        .gpu = gpu, .kind = POOLED, .bytes = round_up(size, POOL_STEP), .only_if_easy = true};
    while (attempt_next(&quick)) quick.result = call_driver(address, size, pool, stream);
    if (quick.result != CUDA_ERROR_OUT_OF_MEMORY) return quick.result;

    if (stream_is_capturing(stream))
        return call_driver(address, size, pool, stream); /* see graphs.c */
    CUpool source = pool;
    if (!source) real()->cuDeviceGetMemPool(&source, device_of(gpu));
    int64_t idle = pool_idle(source);
    CUresult result =
        idle ? reuse(gpu, idle, address, size, pool, stream) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result != CUDA_ERROR_OUT_OF_MEMORY) return result;
    pools_trim(gpu);
    return grow(gpu, size, address, size, pool, stream);
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream) {
    return allocate(address, size, NULL, stream);
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *address, size_t size, CUstream stream) {
    return allocate(address, size, NULL, per_thread(stream));
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t size, CUpool pool, CUstream stream) {
    if (!pool) return real()->cuMemAllocFromPoolAsync(address, size, pool, stream);
    return allocate(address, size, pool, stream);
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *address, size_t size, CUpool pool,
                                      CUstream stream) {
    return cuMemAllocFromPoolAsync(address, size, pool, per_thread(stream));
}

/* This call frees plain allocations too. */
CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    CUresult result;
    if (arenas_free(address, stream, &result)) return result;
    struct record record = records_begin_free(ADDRESSES, address);
    if (!record.space) return real()->cuMemFreeAsync(address, stream);
    return records_end_free(
        record, regions_free(address) ? CUDA_SUCCESS : real()->cuMemFreeAsync(address, stream));
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream) {
    return cuMemFreeAsync(address, per_thread(stream));
}
