/* Moves chunks between the GPU and the host. Runs on the listener's thread. */
#include "move.h"

#include <sched.h>

#include "../ledger.h"
#include "../records.h"
#include "gate.h"
#include "regions.h"

/* What moves in one pause: about 70 ms of copying and mapping. */
#define BATCH (2048 * MIB)

static bool can_move(const struct chunk *chunk, bool to_host) {
    return chunk->on_host != to_host && !chunk->pinned;
}

/* A chunk that needs a spare for that much to move, or NULL if there are enough. */
static struct chunk *next_without_spare(int64_t bytes, bool to_host) {
    for (struct chunk *chunk = newest_chunk; chunk; chunk = chunk->older)
        if (can_move(chunk, to_host) && chunk->spare.address) bytes -= chunk->size;
    for (struct chunk *chunk = newest_chunk; chunk && bytes > 0; chunk = chunk->older)
        if (can_move(chunk, to_host) && !chunk->spare.address && (to_host || chunk->size <= bytes))
            return chunk;
    return NULL;
}

/* The lock is dropped after each spare, so that the program's own allocations go on meanwhile. */
static const char *make_spares(int64_t bytes, bool to_host, int64_t deadline) {
    for (;; sched_yield()) {
        chunks_lock();
        struct chunk *chunk = next_without_spare(bytes, to_host);
        bool failed = chunk && (cuda()->cuCtxSetCurrent(chunks_context) || chunk_make_spare(chunk));
        chunks_unlock();
        if (failed) return to_host ? "host memory could not be had" : "the GPU had no room";
        if (!chunk) return NULL;
        if (now_ns() > deadline) return "making memory ready took too long";
    }
}

static void drop_spares(int64_t host_bytes_kept) {
    chunks_lock();
    for (struct chunk *chunk = newest_chunk; chunk; chunk = chunk->older) {
        if (!chunk->spare.address) continue;
        if (can_move(chunk, true) && host_bytes_kept > 0) host_bytes_kept -= chunk->size;
        else backing_release(chunk_take_spare(chunk), chunk->size);
    }
    chunks_unlock();
}

/* While the gate is closed. On failure the chunk is as it was. */
static bool swap(struct chunk *chunk) {
    struct backing old = chunk->memory, new = {chunk->spare.handle, old.address};
    int64_t size = chunk->size;
    /* Should work get past the gate after all, a fault is better than a write that is lost. */
    allow(old.address, size, false);
    if (cuda()->cuMemcpyDtoDAsync_v2(chunk->spare.address, old.address, size, PER_THREAD_STREAM) ||
        cuda()->cuStreamSynchronize(PER_THREAD_STREAM) || cuda()->cuMemUnmap(old.address, size)) {
        allow(old.address, size, true);
        return false;
    }
    if (map_memory(new, size) != CUDA_SUCCESS) {
        map_memory(old, size);
        return false;
    }
    struct backing spare = chunk_take_spare(chunk);
    cuda()->cuMemUnmap(spare.address, size);
    cuda()->cuMemAddressFree(spare.address, size);
    cuda()->cuMemRelease(old.handle);
    chunk->memory = new;
    chunk->on_host = !chunk->on_host;
    ledger_add(GPU, chunk->on_host ? SPILLED : ALLOCATED, size);
    ledger_add(GPU, chunk->on_host ? ALLOCATED : SPILLED, -size);
    ledger_add(GPU, SPILLABLE, chunk->on_host ? -size : size);
    return true;
}

static const char *swap_batch(int64_t bytes, bool to_host, int64_t deadline, int64_t *moved) {
    if (some_function_is_ungated) return "the driver has more functions than the guard can hold up";
    if (context_count(GPU) > 1) return "the process has several contexts";
    CUcontext context = chunks_context;
    if (!context || cuda()->cuCtxSetCurrent(context) != CUDA_SUCCESS) return NULL;
    if (!gate_close(deadline))
        return "the process could not be made quiet: a kernel or a graph capture went on too long";
    const char *fault = NULL;
    chunks_lock();
    struct chunk *chunk = newest_chunk;
    for (; chunk && *moved < bytes && !fault; chunk = chunk->older) {
        if (!can_move(chunk, to_host) || !chunk->spare.address) continue;
        if (swap(chunk)) *moved += chunk->size;
        else fault = "the driver could not copy or map the memory";
    }
    chunks_unlock();
    gate_open();
    return fault;
}

static const char *move(int64_t bytes, bool to_host, int64_t deadline) {
    const char *fault = NULL;
    for (int64_t moved = 1; bytes > 0 && moved && !fault; bytes -= moved) {
        moved = 0;
        if (!to_host && gpu_is_held(GPU)) return "a claim came first";
        /* Spares on the GPU show in NVML's figure, which must not pass for the program's use. */
        if (!to_host) ledger_begin();
        fault = make_spares(min(bytes, BATCH), to_host, deadline);
        if (to_host) ledger_begin();
        if (!fault) fault = swap_batch(min(bytes, BATCH), to_host, deadline, &moved);
        if (fault || !to_host) drop_spares(0);
        ledger_end();
    }
    return fault;
}

const char *move_out(int64_t at_least, int64_t deadline) { return move(at_least, true, deadline); }
const char *move_back(int64_t at_most, int64_t deadline) { return move(at_most, false, deadline); }

const char *prepare(int64_t bytes, int64_t deadline) {
    drop_spares(bytes);
    return make_spares(bytes, true, deadline);
}
