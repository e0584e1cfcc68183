#include "memory/move.h"

#include "accounting/ledger.h"
#include "gate/gate.h"
#include "memory/chunks.h"
#include "memory/contexts.h"
#include "memory/regions.h"

/* What moves in one pause: about 70 ms of copying and mapping. */
#define BATCH (2048 * MIB)

static bool can_move(const struct chunk *chunk, bool to_host) {
    return chunk->on_host != to_host && !chunk->pinned;
}

static const char *make_spares(int64_t bytes, bool to_host, int64_t deadline) {
    const char *fault = NULL;
    for (struct chunk *chunk; (chunk = chunks_visit_next());)
        if (can_move(chunk, to_host) && chunk->spare.address) bytes -= chunk->size;
    for (struct chunk *chunk; bytes > 0 && !fault && (chunk = chunks_visit_next());) {
        if (!can_move(chunk, to_host) || chunk->spare.address || (!to_host && chunk->size > bytes))
            continue;
        if (!regions_enter_context() || chunk_make_spare(chunk) != CUDA_SUCCESS)
            fault = to_host ? "host memory could not be had" : "the GPU had no room";
        else if (now_ns() > deadline) fault = "making memory ready took too long";
        bytes -= chunk->size;
    }
    chunks_leave();
    return fault;
}

static void drop_spares(int64_t host_bytes_kept) {
    for (struct chunk *chunk; (chunk = chunks_visit_next());) {
        if (!chunk->spare.address) continue;
        if (can_move(chunk, true) && host_bytes_kept > 0) host_bytes_kept -= chunk->size;
        else chunk_drop_spare(chunk);
    }
}

static const char *move_batch(int64_t bytes, bool to_host, int64_t deadline, int64_t *moved) {
    if (context_count(SPILLING_GPU) > 1) return "the process has several contexts";
    if (!regions_enter_context()) return NULL;
    const char *fault = gate_close(deadline);
    if (fault) return fault;
    for (struct chunk *chunk; *moved < bytes && !fault && (chunk = chunks_visit_next());) {
        if (!can_move(chunk, to_host) || !chunk->spare.address) continue;
        fault = chunk_move(chunk);
        *moved += chunk->size;
    }
    chunks_leave();
    gate_open();
    return fault;
}

/* A process with regions has a slot, so the ledger cannot fail to open. */
static const char *move(int64_t bytes, bool to_host, int64_t deadline) {
    const char *fault = NULL;
    for (int64_t moved = 1; bytes > 0 && moved && !fault; bytes -= moved) {
        moved = 0;
        if (!to_host && gpu_is_frozen(SPILLING_GPU)) return "a claim came first";
        /* Spares on the GPU show in NVML's figure, which must not pass for the program's use. */
        if (!to_host) ledger_begin();
        fault = make_spares(min(bytes, BATCH), to_host, deadline);
        if (to_host) ledger_begin();
        if (!fault) fault = move_batch(min(bytes, BATCH), to_host, deadline, &moved);
        if (fault || !to_host) drop_spares(0);
        ledger_end();
    }
    return fault;
}

const char *move_out(int64_t at_least, int64_t deadline) { return move(at_least, true, deadline); }
const char *move_back(int64_t at_most, int64_t deadline) { return move(at_most, false, deadline); }

const char *move_prepare(int64_t bytes, int64_t deadline) {
    drop_spares(bytes);
    return make_spares(bytes, true, deadline);
}
