#include "moving/move.h"

#include <stdlib.h>

#include "accounting/ledger.h"
#include "accounting/sizes.h"
#include "gate/gate.h"
#include "heat/ranking.h"
#include "moving/chunks.h"
#include "moving/devices.h"
#include "moving/staging.h"

static struct lock turn;
static _Atomic bool is_paused;
static bool is_held;

static void forget_moves(void) {
    turn = (struct lock){0};
    is_paused = is_held = false;
}
IN_FORKED_CHILD(forget_moves)

void move_take_turn(void) {
    if (!gate_is_fitted) return;
    int depth = gate_step_out();
    lock(&turn);
    gate_step_in(depth);
}

bool move_try_to_take_turn(void) { return !gate_is_fitted || try_to_lock(&turn); }

void move_end_turn(void) {
    if (gate_is_fitted) unlock(&turn);
}

bool move_is_paused(void) { return is_paused; }

const char *move_pause(int64_t deadline) {
    if (is_paused) return NULL;
    bool is_slowed = false;
    for (int gpu = 0; gpu < gpu_count(); gpu++) is_slowed |= ledger_own(gpu, SPILLED) > 0;
    const char *fault = gate_close(deadline, is_slowed);
    is_paused = !fault;
    return fault;
}

/* The ledger is open, since NVML's figure is about to be out of date. */
static enum progress land_some(void) {
    static bool has_complained;
    ledger_begin();
    bool has_landed = staging_land_some();
    ledger_end();
    if (!has_landed && !has_complained)
        complain("this process waits, since neither the GPU nor the host has room for its memory");
    has_complained = !has_landed;
    return has_landed ? MORE_TO_DO : WAITING;
}

enum progress move_go_on(void) {
    if (is_held) return WAITING;
    if (!staging_is_empty()) return land_some();
    if (is_paused) gate_open();
    is_paused = false;
    return NOTHING_LEFT;
}

static const char *land_all(void) {
    while (!staging_is_empty())
        if (land_some() == WAITING) return "neither the GPU nor the host had room";
    return NULL;
}

static const char *pause_to_move_out(int64_t deadline) {
    const char *fault = is_held ? "the process is suspended" : move_pause(deadline);
    if (fault || !uses_direct_access()) return fault;
    for (struct block *block = blocks_newest(); block; block = block->older) block_pin(block, true);
    return "a device such as a network card may be reaching its memory directly";
}

/* Of those that are still on the GPU, staging takes what it can and the rest go the slow way. */
static const char *send_out(struct ranking chosen, const struct order *order) {
    const char *fault = NULL;
    staging_fill(order->staging, chosen.chunks, chosen.count);
    for (size_t i = 0; i < chosen.count && !fault; i++) {
        if (chosen.chunks[i]->place != ON_GPU) continue;
        fault = now_ns() > order->deadline ? "making host memory took too long"
                                           : chunk_move(chosen.chunks[i], ON_HOST);
    }
    return fault;
}

static const char *no_context(void) { return "the process has no context on that GPU"; }

const char *move_out(const struct order *order) {
    const char *fault = pause_to_move_out(order->deadline);
    if (!fault && !gpu_enter(order->gpu)) fault = no_context();
    if (!fault) {
        struct ranking all = rank_chunks(order->gpu, ON_GPU), chosen = {all.chunks, 0};
        for (int64_t bytes = 0; bytes < order->bytes && chosen.count < all.count;)
            bytes += all.chunks[chosen.count++]->size;
        attempts_allow_overflow(order->gpu);
        fault = send_out(chosen, order);
        free((void *)all.chunks);
    }
    return fault;
}

static const char *pause_to_move_in(const struct order *order) {
    const char *fault = is_held ? "the process is suspended" : move_pause(order->deadline);
    if (!fault) fault = land_all();
    return fault || gpu_enter(order->gpu) ? fault : no_context();
}

static const char *bring_in(struct chunk *chunk) {
    return gpu_is_frozen(chunk->block->gpu) ? "a claim came first" : chunk_move(chunk, ON_GPU);
}

const char *move_back(const struct order *order) {
    const char *fault = pause_to_move_in(order);
    if (fault) return fault;
    struct ranking all = rank_chunks(order->gpu, ON_HOST);
    for (int64_t left = order->bytes; all.count-- && !fault;) {
        if (all.chunks[all.count]->size > left) continue;
        left -= all.chunks[all.count]->size;
        fault = bring_in(all.chunks[all.count]);
    }
    free((void *)all.chunks);
    return fault;
}

/* Out comes before in, so the process never has more on the GPU than it had. */
const char *move_swap(const struct order *order) {
    const char *fault = pause_to_move_out(order->deadline);
    if (fault || (fault = pause_to_move_in(order))) return fault;
    struct ranking out = rank_chunks(order->gpu, ON_GPU), in = rank_chunks(order->gpu, ON_HOST);
    int64_t room = 0, swapped = 0;
    for (size_t i = 0; in.count-- && swapped < order->bytes && !fault;) {
        struct chunk *hot = in.chunks[in.count];
        for (; room < hot->size && i < out.count && !fault; i++)
            if (is_far_colder(out.chunks[i], hot) && !(fault = chunk_move(out.chunks[i], ON_HOST)))
                room += out.chunks[i]->size;
        if (room < hot->size || fault) break;
        fault = bring_in(hot);
        room -= hot->size;
        swapped += hot->size;
    }
    free((void *)out.chunks);
    free((void *)in.chunks);
    *ledger_note(order->gpu, MISPLACED) = 0;
    return fault;
}

bool move_make_room(int gpu, int64_t bytes) {
    if (gpu_has_room(gpu, bytes)) return true;
    struct ranking all = rank_chunks(gpu, ON_GPU);
    int64_t moved = 0;
    for (size_t i = 0; moved < bytes && i < all.count && !chunk_move(all.chunks[i], ON_HOST); i++)
        moved += all.chunks[i]->size;
    free((void *)all.chunks);
    return moved >= bytes || gpu_has_room(gpu, bytes);
}

static const char *hold_on(int gpu, const struct order *order) {
    if (!gpu_enter(gpu)) return NULL;
    struct ranking all = rank_chunks(gpu, ON_GPU);
    const char *fault = send_out(all, order);
    for (size_t i = 0; i < all.count; i++) {
        all.chunks[i]->is_held = all.chunks[i]->place != ON_GPU;
        if (all.chunks[i]->is_held) *ledger_note(gpu, HELD) += all.chunks[i]->size;
    }
    free((void *)all.chunks);
    attempts_allow_overflow(gpu);
    return fault;
}

const char *move_hold(const struct order *order) {
    int64_t movable = 0;
    const char *fault = is_held ? NULL : pause_to_move_out(order->deadline);
    for (int gpu = 0; gpu < gpu_count(); gpu++) movable += ledger_own(gpu, SPILLABLE);
    if (!fault && movable > order->bytes) fault = "it has grown, and does not fit in host memory";
    is_held |= !fault;
    for (int gpu = 0; gpu < gpu_count() && !fault; gpu++) fault = hold_on(gpu, order);
    if (is_held) staging_unregister();
    return fault;
}

/* What finds no room on the GPU stays on the host, as if it had been spilled. */
const char *move_wake(const struct order *order) {
    (void)order;
    if (!is_held) return NULL;
    is_held = false;
    land_all();
    for (struct block *block = blocks_newest(); block; block = block->older)
        for (struct chunk *chunk = block->chunks; chunk < block->chunks + block->count; chunk++) {
            if (chunk->is_held && chunk->place == ON_HOST && gpu_enter(block->gpu))
                chunk_move(chunk, ON_GPU);
            chunk->is_held = false;
        }
    for (int gpu = 0; gpu < gpu_count(); gpu++) *ledger_note(gpu, HELD) = 0;
    return NULL;
}
