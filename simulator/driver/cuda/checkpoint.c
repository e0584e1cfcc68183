/* Process checkpoint. The caller changes the target's state, which the target's calls wait on. */
#include <errno.h>
#include <signal.h>

#include "driver.h"

static CUresult injected_fault(enum checkpoint_step step, uint64_t timeout_us) {
    struct step_fault *fault = &ledger->faults.checkpoint[step];
    uint64_t start = now_us();
    while (fault->hangs || excess(now_us(), start) < fault->delay_us) {
        REQUIRE(!timeout_us || excess(now_us(), start) < timeout_us, NOT_READY);
        sleep_us(1000);
    }
    return fault->error;
}

static CUresult find_target(int pid, struct process **target) {
    REQUIRE(pid > 0, INVALID_VALUE);
    EACH_PROCESS(process)
        if (live_pid(process) == pid) {
            *target = process;
            return CUDA_SUCCESS;
        }
    return kill(pid, 0) && errno == ESRCH ? CUDA_ERROR_INVALID_VALUE : CUDA_ERROR_NOT_INITIALIZED;
}

static CUresult restore(struct process *target) {
    REQUIRE(target->state != FAILED, OPERATING_SYSTEM);
    REQUIRE(target->state == CHECKPOINTED, ILLEGAL_STATE);
    bool has_all = true;
    for (int gpu = 0; gpu < MAX_GPUS; gpu++)
        has_all &= fits(target, gpu, target->gpus[gpu].used);
    target->state = has_all ? LOCKED : FAILED;
    return has_all ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult advance(struct process *target, enum checkpoint_step step) {
    REQUIRE(!target->mps_server, NOT_SUPPORTED);
    if (step == RESTORE) return restore(target);
    REQUIRE(target->state == (step == LOCK ? RUNNING : LOCKED), ILLEGAL_STATE);
    REQUIRE(step != CHECKPOINT || !target->managed, NOT_SUPPORTED);
    target->state = step == LOCK ? LOCKED : step == CHECKPOINT ? CHECKPOINTED : RUNNING;
    return CUDA_SUCCESS;
}

static CUresult find_and_advance(int pid, enum checkpoint_step step, struct process **target) {
    BEGIN_CALL();
    ledger_lock(MEMORY_LOCK);
    CUresult result = find_target(pid, target);
    if (!result) result = advance(*target, step);
    ledger_unlock(MEMORY_LOCK);
    return result;
}

/* A lock that runs out of time leaves the process running. */
static CUresult wait_for_work(struct process *target, int pid, uint64_t timeout_us) {
    for (uint64_t start = now_us(); target->queued; sleep_us(1000)) {
        REQUIRE(live_pid(target) == pid, INVALID_VALUE);
        if (timeout_us && excess(now_us(), start) >= timeout_us) {
            target->state = RUNNING;
            return CUDA_ERROR_NOT_READY;
        }
    }
    return CUDA_SUCCESS;
}

static CUresult take_step(int pid, enum checkpoint_step step, uint64_t timeout_us) {
    REQUIRE(is_initialised(), NOT_INITIALIZED);
    TRY(injected_fault(step, timeout_us));
    struct process *target;
    TRY(find_and_advance(pid, step, &target));
    return step == LOCK ? wait_for_work(target, pid, timeout_us) : CUDA_SUCCESS;
}

DRIVER_API(cuCheckpointProcessLock, , 12080, int pid, const unsigned *timeout_ms) {
    return take_step(pid, LOCK, timeout_ms ? *timeout_ms * UINT64_C(1000) : 0);
}

DRIVER_API(cuCheckpointProcessCheckpoint, , 12080, int pid, UNUSED void *arguments) {
    return take_step(pid, CHECKPOINT, 0);
}

DRIVER_API(cuCheckpointProcessRestore, , 12080, int pid, UNUSED void *arguments) {
    return take_step(pid, RESTORE, 0);
}

DRIVER_API(cuCheckpointProcessUnlock, , 12080, int pid, UNUSED void *arguments) {
    return take_step(pid, UNLOCK, 0);
}

DRIVER_API(cuCheckpointProcessGetState, , 12080, int pid, enum process_state *state) {
    REQUIRE(is_initialised(), NOT_INITIALIZED);
    REQUIRE(state, INVALID_VALUE);
    TRY(injected_fault(GET_STATE, 0));
    struct process *target;
    TRY(find_target(pid, &target));
    *state = target->state;
    return CUDA_SUCCESS;
}
