/* Async and pool allocations. Only the growth of a pool is charged, and most calls cause none. */
#include "ledger.h"
#include "pools.h"
#include "records.h"
#include "spill.h"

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

/* Counts on the pool's idle memory, and undoes the allocation if holes took it past the limit. */
static CUresult reuse(int gpu, int64_t idle, CUdeviceptr *address, size_t size, CUpool pool,
                      CUstream stream) {
    int64_t growth = round_up(max(0, round_up(size, 1) - idle), POOL_STEP);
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
    int gpu = pool ? gpu_of_pool(pool) : gpu_of_stream(stream);
    if (gpu < 0) return grow(gpu, size, address, size, pool, stream);
    pools_watch(gpu);

    /* With room for the pool to grow by the whole size, there is nothing to ask it first. */
    struct attempt quick = {
        .gpu = gpu, .kind = POOLED, .bytes = round_up(size, POOL_STEP), .only_if_easy = true};
    while (attempt_next(&quick)) quick.result = call_driver(address, size, pool, stream);
    if (quick.result != CUDA_OUT_OF_MEMORY) return quick.result;

    int capturing = 0;
    cuda()->cuStreamIsCapturing(stream, &capturing);
    if (capturing) return call_driver(address, size, pool, stream); /* charged at the launch */
    CUpool source = pool;
    if (!source) cuda()->cuDeviceGetMemPool(&source, tenant.devices[gpu]);
    int64_t idle = pool_idle(source);
    CUresult result = idle ? reuse(gpu, idle, address, size, pool, stream) : CUDA_OUT_OF_MEMORY;
    if (result != CUDA_OUT_OF_MEMORY) return result;
    pools_trim(gpu);
    return grow(gpu, size, address, size, pool, stream);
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
    CUresult result;
    if (!record.space || !spill_free(address, &result))
        result = cuda()->cuMemFreeAsync(address, stream);
    return records_end_free(record, result);
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream) {
    return cuMemFreeAsync(address, per_thread(stream));
}
