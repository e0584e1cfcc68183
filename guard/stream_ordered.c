/* Async and pool allocations. Only the growth of a pool is charged, and most calls cause none. */
#include "ledger.h"
#include "pools.h"
#include "records.h"

#define PER_THREAD_STREAM ((CUstream)2)

/* Idle pool memory that may be handed out without another look. Holes in a pool can make it grow
 * all the same, so this is kept to one step. */
static _Atomic int64_t credit;

static bool spend_credit(size_t size) {
    return size <= POOL_STEP && atomic_fetch_sub(&credit, (int64_t)size) >= (int64_t)size;
}

static CUresult call_driver(CUdeviceptr *address, size_t size, CUpool pool, CUstream stream) {
    return pool ? cuda()->cuMemAllocFromPoolAsync(address, size, pool, stream)
                : cuda()->cuMemAllocAsync(address, size, stream);
}

static CUresult grow(int gpu, uint64_t growth, CUdeviceptr *address, size_t size, CUpool pool,
                     CUstream stream) {
    struct attempt attempt = {.gpu = gpu, .kind = POOLED, .bytes = round_up(growth, POOL_STEP)};
    while (attempt_next(&attempt)) attempt.result = call_driver(address, size, pool, stream);
    return attempt.result;
}

/* Counts on the pool's idle memory, and undoes the allocation if that took it past the limit. */
static CUresult reuse(int gpu, struct pool_state before, CUdeviceptr *address, size_t size,
                      CUpool pool, CUstream stream) {
    int64_t growth = round_up(max(0, round_up(size, 1) - before.idle), POOL_STEP);
    int64_t pooled = ledger_own(gpu, POOLED);
    CUresult result = grow(gpu, growth, address, size, pool, stream);
    if (result != CUDA_SUCCESS || ledger_own(gpu, POOLED) <= pooled + growth ||
        ledger_usage(gpu).total <= share_of(gpu)->limit || !ledger_begin())
        return result;
    cuda()->cuMemFreeAsync(*address, stream);
    cuda()->cuStreamSynchronize(stream);
    pools_trim(gpu);
    ledger_end();
    return CUDA_OUT_OF_MEMORY;
}

static CUresult allocate(CUdeviceptr *address, size_t size, CUpool pool, CUstream stream) {
    if (spend_credit(size)) {
        CUresult result = call_driver(address, size, pool, stream);
        if (result != CUDA_OUT_OF_MEMORY) return result;
    }
    int capturing = 0;
    cuda()->cuStreamIsCapturing(stream, &capturing);
    if (capturing) return call_driver(address, size, pool, stream); /* charged at the launch */

    int gpu = pool ? gpu_of_pool(pool) : gpu_of_stream(stream);
    if (gpu < 0) return grow(gpu, size, address, size, pool, stream);
    pools_watch(gpu);
    CUpool source = pool;
    if (!source) cuda()->cuDeviceGetMemPool(&source, tenant.devices[gpu]);
    struct pool_state before = pool_state(source);
    CUresult result = CUDA_OUT_OF_MEMORY;
    if (before.idle) result = reuse(gpu, before, address, size, pool, stream);
    if (result == CUDA_OUT_OF_MEMORY) {
        if (ledger_own(gpu, POOLED) > before.held || before.idle) pools_trim(gpu);
        result = grow(gpu, size, address, size, pool, stream);
    }
    credit = min(POOL_STEP, before.idle - round_up(size, 1));
    return result;
}

/* In the per-thread twins, the null stream stands for the calling thread's own. */
static CUstream per_thread(CUstream stream) { return stream ? stream : PER_THREAD_STREAM; }

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream) {
    return allocate(address, size, NULL, stream);
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *address, size_t size, CUstream stream) {
    return allocate(address, size, NULL, per_thread(stream));
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t size, CUpool pool, CUstream stream) {
    if (!pool) return cuda()->cuMemAllocFromPoolAsync(address, size, pool, stream);
    return allocate(address, size, pool, stream);
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *address, size_t size, CUpool pool,
                                      CUstream stream) {
    return cuMemAllocFromPoolAsync(address, size, pool, per_thread(stream));
}

/* This call frees plain allocations too. */
CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    struct record record = records_begin_free(ADDRESSES, address);
    return records_end_free(record, cuda()->cuMemFreeAsync(address, stream));
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream) {
    return cuMemFreeAsync(address, per_thread(stream));
}
