#include "gate/trails.h"

#include <stdlib.h>

#include "accounting/tenant.h"
#include "gate/captures.h"
#include "gate/gate.h"

/* Trails are reused and never freed, so a walk can let go of the lock on the way. */
static struct lock list_lock;
static struct trail *trails;
static _Atomic int busy[MAX_GPUS];
static _Atomic int pausers, askers;

static void forget_trails(void) {
    list_lock = (struct lock){0};
    trails = NULL;
    pausers = askers = 0;
    for (int gpu = 0; gpu < MAX_GPUS; gpu++) busy[gpu] = 0;
}
IN_FORKED_CHILD(forget_trails)

static bool is_idle(const struct trail *trail) { return trail->begun == trail->done; }

/* With a context, an idle one of that will do. */
static struct trail *enter(uint64_t stream, CUcontext context, bool *was_gpu_idle) {
    lock(&list_lock);
    struct trail *trail = trails;
    while (trail &&
           !(trail->context && trail->driver == current_driver &&
             (context ? trail->context == context && is_idle(trail) : trail->stream == stream)))
        trail = trail->next;
    if (trail) {
        *was_gpu_idle = is_idle(trail) && busy[trail->gpu]++ == 0;
        trail->stream = stream;
        trail->begun++;
    }
    unlock(&list_lock);
    return trail;
}

static bool add_trail(CUcontext context) {
    struct trail made = {.gpu = gpu_of_context(context), .driver = current_driver};
    made.latch = made.gpu < 0 ? NULL : latch_of(context, made.gpu);
    if (!made.latch || real()->cuCtxPushCurrent_v2(context) != CUDA_SUCCESS) return false;
    struct trail *trail = malloc(sizeof made);
    bool has_event =
        trail && real()->cuEventCreate(&made.event, CU_EVENT_DISABLE_TIMING) == CUDA_SUCCESS;
    checked(real()->cuCtxPopCurrent_v2(&made.context), "restore the current context");
    if (!has_event) {
        free(trail);
        return false;
    }
    drivers_keep_current_loaded();
    lock(&list_lock);
    made.next = trails;
    *trail = made;
    trails = trail;
    unlock(&list_lock);
    return true;
}

struct trail *trail_enter(CUstream stream, bool *was_gpu_idle) {
    unsigned long long id;
    CUcontext context;
    if (real()->cuStreamGetId(stream, &id) != CUDA_SUCCESS) return NULL;
    uint64_t key = id + 1; /* that of a new trail is no stream's */
    struct trail *trail = enter(key, NULL, was_gpu_idle);
    if (trail || real()->cuStreamGetCtx(stream, &context) != CUDA_SUCCESS) return trail;
    while (!(trail = enter(key, context, was_gpu_idle)) && add_trail(context)) {}
    return trail;
}

void trail_leave(struct trail *trail, CUstream stream) {
    real()->cuEventRecord(trail->event, stream);
    lock(&list_lock);
    trail->recorded++;
    unlock(&list_lock);
}

bool trails_are_busy(int gpu) { return busy[gpu]; }

/* With the lock held. */
static void finish(struct trail *trail) {
    if (!is_idle(trail)) busy[trail->gpu]--;
    trail->done = trail->begun;
}

/* An error has ended the work too. */
static bool is_reached(const struct trail *trail) {
    if (gate_is_closed()) return true;
    if (gate_is_fitted && !gate_try_to_enter()) return false;
    askers++;
    bool is_over = false;
    if (!pausers && trail->context) {
        current_driver = trail->driver;
        captures_relax(); /* a capture in another thread would otherwise forbid the question */
        is_over = real()->cuEventQuery(trail->event) != CUDA_ERROR_NOT_READY;
    }
    askers--;
    gate_leave();
    return is_over;
}

/* A stream that is being fed is not asked about, which would only slow its launches. */
void trails_look(int gpu, int quiet_looks) {
    lock(&list_lock);
    for (struct trail *trail = trails; trail; trail = trail->next) {
        if (trail->gpu != gpu || is_idle(trail)) continue;
        bool is_quiet = trail->begun == trail->seen;
        uint64_t seen = trail->seen = trail->recorded;
        unlock(&list_lock);
        is_quiet = is_quiet && is_reached(trail);
        lock(&list_lock);
        trail->quiet_looks = is_quiet && trail->begun == seen ? trail->quiet_looks + 1 : 0;
        if (trail->quiet_looks >= quiet_looks) finish(trail);
    }
    unlock(&list_lock);
}

void trails_pause(void) {
    pausers++;
    while (askers) sleep_us(50);
}

void trails_resume(void) { pausers--; }

void trails_forget_context(CUcontext context) {
    lock(&list_lock);
    for (struct trail *trail = trails; trail; trail = trail->next) {
        if (trail->context != context) continue;
        finish(trail);
        trail->context = NULL;
    }
    unlock(&list_lock);
    latches_forget_context(context);
}
