/* cuInit, and what every later call goes through. */
#include <unistd.h>

#include "../cgroups.h"
#include "queue.h"
#include "shared_files.h"

struct process *self;
struct gpu_list devices;
static thread_lock calls;
static _Atomic pid_t initialised_by;

DRIVER_API(cuInit, , 2000, unsigned flags) {
    REQUIRE(flags == 0, INVALID_VALUE);
    REQUIRE(!initialised_by || initialised_by == getpid(), NOT_INITIALIZED);
    REQUIRE(ledger_open(), NO_DEVICE);
    lock_calls();
    __attribute__((cleanup(end_call))) CUresult begun = CUDA_SUCCESS;
    if (initialised_by) return CUDA_SUCCESS;
    devices = gpus_for_cuda();
    REQUIRE(devices.count, NO_DEVICE);
    /* After a failed attempt the entry may be a parent's. */
    if (!self || live_pid(self) != getpid()) self = ledger_join();
    REQUIRE(self, OUT_OF_MEMORY);
    read_own_cgroup(self->cgroup);
    TRY(mps_attach());
    initialised_by = getpid();
    return CUDA_SUCCESS;
}

bool is_initialised(void) { return initialised_by == getpid(); }

void lock_calls(void) { lock_threads(&calls); }
void unlock_calls(void) { unlock_threads(&calls); }

static void enter(void) {
    while (self->state != RUNNING) sleep_us(1000);
    lock_calls();
    catch_up();
    settle_refunds();
}

static void leave(void) {
    catch_up();
    keep_up_in_background();
    unlock_calls();
}

CUresult begin_call(void) {
    REQUIRE(is_initialised(), NOT_INITIALIZED);
    enter();
    CUresult result = mps_status();
    if (result) leave();
    return result;
}

void end_call(const CUresult *begun) {
    if (!*begun) leave();
}

void pause_call(uint64_t duration_us) {
    leave();
    sleep_us(duration_us);
    enter();
}
