#include "gate.h"

#include <unistd.h>

#include "../loader.h"
#include "../spill.h"
#include "../tenant.h"

/* Queued work may be waiting for a thread that we hold up, so threads are held only so long. */
#define LONGEST_DRAIN_NS 1500000000
#define POLL_US 200

enum state { OPEN, DRAINING, CLOSED };

static _Atomic enum state state;
static _Atomic int64_t drain_deadline;
static _Atomic int calls_inside, captures;
/* The driver's callbacks may call it again. */
static _Thread_local int depth __attribute__((tls_model("initial-exec")));

static void forget_gate(void) {
    state = OPEN;
    calls_inside = captures = depth = 0;
}

IN_FORKED_CHILD(forget_gate)

static bool change(enum state from, enum state to) {
    return atomic_compare_exchange_strong(&state, &from, to);
}

void gate_enter(void) {
    if (depth++) return;
    while (calls_inside++, state != OPEN) {
        calls_inside--;
        while (state != OPEN && !(now_ns() > drain_deadline && change(DRAINING, OPEN)))
            usleep(POLL_US);
    }
}

void gate_leave(void) {
    if (--depth == 0) calls_inside--;
}

void gate_open(void) { state = OPEN; }

static bool try_to_close(void) {
    drain_deadline = now_ns() + LONGEST_DRAIN_NS;
    state = DRAINING;
    while (calls_inside && state == DRAINING && now_ns() < drain_deadline) usleep(POLL_US);
    /* Waiting for the context would invalidate a capture. With the gate shut, none can begin; but
     * a held thread may open it at the deadline, so that is not left to the last moment. */
    bool quiet = !calls_inside && !captures && now_ns() < drain_deadline - LONGEST_DRAIN_NS / 10 &&
                 cuda()->cuCtxSynchronize() == CUDA_SUCCESS && change(DRAINING, CLOSED);
    if (!quiet) gate_open();
    return quiet;
}

bool gate_close(int64_t deadline) {
    while (captures || !try_to_close()) {
        if (now_ns() > deadline) return false;
        usleep(POLL_US);
    }
    return true;
}

/* A capture can end in failure, and an attempt to end one can fail and leave it going. */
static bool is_capturing(CUstream stream) {
    int status = 0;
    cuda()->cuStreamIsCapturing(stream, &status);
    return status != 0;
}

#define COUNTING_CAPTURES(name, call)                                                              \
    gate_enter();                                                                                  \
    CUstream meant = stream || !__builtin_strstr(#name, "_ptsz") ? stream : PER_THREAD_STREAM;     \
    int before = is_capturing(meant);                                                              \
    CUresult result = cuda()->name call;                                                           \
    captures += is_capturing(meant) - before;                                                      \
    gate_leave();                                                                                  \
    return result;

#define BEGINS(name, ...)                                                                          \
    CUresult name(CUstream stream, int mode) { COUNTING_CAPTURES(name, (stream, mode)) }
#define BEGINS_TO_GRAPH(name, ...)                                                                 \
    CUresult name(CUstream stream, CUgraph graph, void *nodes, void *edges, size_t count,     \
                  int mode) {                                                                      \
        COUNTING_CAPTURES(name, (stream, graph, nodes, edges, count, mode))                        \
    }
#define ENDS(name, ...)                                                                            \
    CUresult name(CUstream stream, CUgraph *graph) { COUNTING_CAPTURES(name, (stream, graph)) }

WITH_PTSZ(BEGINS, cuStreamBeginCapture)
WITH_PTSZ(BEGINS, cuStreamBeginCapture_v2)
WITH_PTSZ(BEGINS_TO_GRAPH, cuStreamBeginCaptureToGraph)
WITH_PTSZ(ENDS, cuStreamEndCapture)
