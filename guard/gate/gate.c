#include "gate/gate.h"

#include "gate/captures.h"
#include "memory/contexts.h"

/* Queued work may be waiting for a thread that we hold up, so threads are held only so long. It may
 * also be slow, so each try holds them for twice as long. */
#define FIRST_DRAIN_NS (1500 * NS_PER_MS)
#define SLOWED_DRAIN_NS (4 * FIRST_DRAIN_NS)
#define LAST_MOMENT_NS (150 * NS_PER_MS)
enum { POLL_US = 200, SLOWEST_POLL_US = 10000 };

enum state { OPEN, DRAINING, CLOSED };

bool gate_is_fitted;
static _Atomic enum state state;
static _Atomic int64_t drain_deadline;
static _Atomic int calls_inside;
static const char *_Atomic bypass;
static PER_THREAD int depth; /* the driver's callbacks may call it again */

static void forget_gate(void) {
    state = OPEN;
    calls_inside = depth = 0;
}
IN_FORKED_CHILD(forget_gate)

static bool change(enum state from, enum state to) {
    return atomic_compare_exchange_strong(&state, &from, to);
}

bool gate_try_to_enter(void) {
    if (!depth) {
        calls_inside++;
        if (state != OPEN) {
            calls_inside--;
            return false;
        }
    }
    depth++;
    return true;
}

static void wait_outside(void) {
    for (int64_t us = POLL_US; state != OPEN; us++) {
        if (now_ns() > drain_deadline && change(DRAINING, OPEN)) return;
        sleep_us(min(us, SLOWEST_POLL_US));
    }
}

void gate_enter(void) {
    while (gate_is_fitted && !gate_try_to_enter()) wait_outside();
}

void gate_leave(void) {
    if (gate_is_fitted && --depth == 0) calls_inside--;
}

int gate_step_out(void) {
    int before = depth;
    depth = 0;
    if (before) calls_inside--;
    return before;
}

void gate_step_in(int before) {
    if (before) gate_enter();
    depth = before;
}

bool gate_is_draining(void) { return state == DRAINING; }
bool gate_is_closed(void) { return state == CLOSED; }

void gate_note_bypass(const char *how) { bypass = how; }

void gate_open(void) { state = OPEN; }

static bool try_to_close(int64_t until) {
    drain_deadline = until;
    state = DRAINING;
    while (calls_inside && state == DRAINING && now_ns() < until) sleep_us(POLL_US / 4);
    /* Waiting for a context would invalidate a capture. With the gate shut, none can begin; but a
     * held thread may open it at the deadline, so that is not left to the last moment. */
    bool quiet = !calls_inside && !captures_are_on() && now_ns() < until - LAST_MOMENT_NS &&
                 contexts_finish_work(EVERY_GPU) && change(DRAINING, CLOSED);
    if (!quiet) gate_open();
    return quiet;
}

const char *gate_close(int64_t deadline, bool is_slowed) {
    int64_t drain = is_slowed ? SLOWED_DRAIN_NS : FIRST_DRAIN_NS;
    while (!bypass) {
        int64_t until = min(now_ns() + drain, deadline + LAST_MOMENT_NS);
        if (!captures_are_on() && try_to_close(until)) break;
        if (now_ns() > deadline)
            return "the process could not be made quiet: a kernel or a graph capture went on too "
                   "long";
        if (now_ns() > until - LAST_MOMENT_NS) drain *= 2;
        sleep_us(POLL_US);
    }
    const char *fault = bypass;
    if (fault) gate_open();
    return fault;
}
