#include "gate/launches.h"

#include "accounting/ledger.h"
#include "gate/captures.h"
#include "gate/gate.h"
#include "gate/keepers.h"
#include "gate/trails.h"
#include "gate/turns.h"
#include "gate/twins.h"
#include "heat/marks.h"

/* The daemon reports a process whose work it cannot hold. */
static void note_outcome(int gpu, bool is_held_to_turns) {
    _Atomic int64_t *note = gpu < 0 || !ledger_has_slot() ? NULL : ledger_note(gpu, KEEPS_TURNS);
    if (note && *note != is_held_to_turns) *note = is_held_to_turns;
}

/* What is captured gets its latches when the graph is launched. */
__attribute__((noinline)) static struct trail *follow(CUstream stream) {
    if (stream_is_capturing(stream)) return NULL;
    bool was_gpu_idle;
    struct trail *trail = trail_enter(stream, &was_gpu_idle);
    if (!trail) note_outcome(gpu_of_stream(stream), false);
    if (trail && was_gpu_idle) keepers_rouse(trail->gpu);
    return trail;
}

static void add_latch(struct trail *trail, CUstream stream) {
    enum latching latching = turns_latching(trail->gpu);
    if (latching == UNLATCHED) return;
    struct memory_steps latch = latch_steps(trail->latch, latching == LATCHED_AND_TIMED);
    CUresult result = real()->cuStreamBatchMemOp_v2(stream, latch.count, latch.steps, 0);
    note_outcome(trail->gpu, result == CUDA_SUCCESS);
}

static inline struct trail *before_kernel(CUstream stream) {
    struct trail *trail = turns_are_taken() ? follow(stream) : NULL;
    if (trail) add_latch(trail, stream);
    return trail;
}

CUresult launch_graph(__typeof__(&cuGraphLaunch) function, CUgraphExec executable, CUstream stream,
                      CUstream meant) {
    struct trail *trail = turns_are_taken() ? follow(meant) : NULL;
    enum latching latching = trail ? turns_latching(trail->gpu) : UNLATCHED;
    struct twins *twins = twins_of(executable, latching != UNLATCHED);
    CUgraphExec chosen = twins ? twins_choose(twins, trail, latching, meant) : executable;
    if (trail && chosen == executable) add_latch(trail, meant);
    CUresult result = function(chosen, stream);
    if (result != CUDA_SUCCESS && chosen != executable) {
        twins_part(executable);
        result = function(chosen = twins_choose(twins, trail, latching, meant), stream);
    }
    if (twins && result == CUDA_SUCCESS) twins_note_launch(twins, chosen, meant);
    if (trail) trail_leave(trail, meant);
    return result;
}

#define LAUNCH(name, meant, parameters, given, extra)                                              \
    CUresult name parameters {                                                                     \
        struct trail *trail = before_kernel(meant);                                                \
        CUresult result = real()->name given;                                                      \
        if (trail) trail_leave(trail, meant);                                                      \
        if (gate_is_fitted && result == CUDA_SUCCESS) heat_sample(function, arguments, extra);     \
        return result;                                                                             \
    }
#define WITH_PTSZ_TWIN(name, stream, ...)                                                          \
    LAUNCH(name, stream, __VA_ARGS__) LAUNCH(name##_ptsz, per_thread(stream), __VA_ARGS__)
#define SIZES unsigned a, unsigned b, unsigned c, unsigned d, unsigned e, unsigned f, unsigned g

/* clang-format off */
WITH_PTSZ_TWIN(cuLaunchKernel, stream,
               (CUfunction function, SIZES, CUstream stream, void **arguments, void **extra),
               (function, a, b, c, d, e, f, g, stream, arguments, extra), extra)
WITH_PTSZ_TWIN(cuLaunchCooperativeKernel, stream,
               (CUfunction function, SIZES, CUstream stream, void **arguments),
               (function, a, b, c, d, e, f, g, stream, arguments), NULL)
WITH_PTSZ_TWIN(cuLaunchKernelEx, how ? how->stream : NULL,
               (const struct launch *how, CUfunction function, void **arguments, void **extra),
               (how, function, arguments, extra), extra)
/* clang-format on */
