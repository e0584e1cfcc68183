#include "gate/gate.h"

#include "loading/drivers.h"

/* Queued work may be waiting for a thread that we hold up, so threads are held only so long. */
#define LONGEST_DRAIN_NS (1500 * NS_PER_MS)
enum { POLL_US = 200 };

enum state { OPEN, DRAINING, CLOSED };

bool gate_is_fitted;
static _Atomic enum state state;
static _Atomic int64_t drain_deadline;
static _Atomic int calls_inside, captures;
static const char *_Atomic bypass;
static PER_THREAD int depth; /* the driver's callbacks may call it again */

static void forget_gate(void) {
    state = OPEN;
    calls_inside = captures = depth = 0;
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
    while (state != OPEN && !(now_ns() > drain_deadline && change(DRAINING, OPEN)))
        sleep_us(POLL_US);
}

void gate_enter(void) {
    while (gate_is_fitted && !gate_try_to_enter()) wait_outside();
}

void gate_leave(void) {
    if (gate_is_fitted && --depth == 0) calls_inside--;
}

void gate_count_captures(int change) { captures += change; }

void gate_note_bypass(const char *how) { bypass = how; }

void gate_open(void) { state = OPEN; }

static bool queued_work_is_done(void) { return real()->cuCtxSynchronize() == CUDA_SUCCESS; }

static bool try_to_close(void) {
    drain_deadline = now_ns() + LONGEST_DRAIN_NS;
    state = DRAINING;
    while (calls_inside && state == DRAINING && now_ns() < drain_deadline) sleep_us(POLL_US);
    /* Waiting for the context would invalidate a capture. With the gate shut, none can begin; but
     * a held thread may open it at the deadline, so that is not left to the last moment. */
    bool quiet = !calls_inside && !captures && now_ns() < drain_deadline - LONGEST_DRAIN_NS / 10 &&
                 queued_work_is_done() && change(DRAINING, CLOSED);
    if (!quiet) gate_open();
    return quiet;
}

const char *gate_close(int64_t deadline) {
    while (!bypass && (captures || !try_to_close())) {
        if (now_ns() > deadline)
            return "the process could not be made quiet: a kernel or a graph capture went on too "
                   "long";
        sleep_us(POLL_US);
    }
    const char *fault = bypass;
    if (fault) gate_open();
    return fault;
}
