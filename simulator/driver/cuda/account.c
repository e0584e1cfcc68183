/* The only place where a process's share of a card changes. */
#include "../cgroups.h"
#include "driver.h"

#define EVICTION_WAIT_US 2000000

static bool is_within_hard_limit(const struct process *process, int gpu, uint64_t size) {
    struct view view = view_from(process->cgroup, gpu);
    return size <= excess(view.total, view.used);
}

bool fits(const struct process *process, int gpu, uint64_t size) {
    return has_room(gpu, size) && is_within_hard_limit(process, gpu, size);
}

static bool try_charge(int gpu, uint64_t size) {
    ledger_lock(MEMORY_LOCK);
    bool is_granted = fits(self, gpu, size);
    if (is_granted) {
        if (ledger->backend == MISC && !nearest_limit(self->cgroup, gpu))
            self->gpus[gpu].uncharged += size;
        self->gpus[gpu].used += size;
    }
    ledger_unlock(MEMORY_LOCK);
    return is_granted;
}

static bool exceeds_soft_limit(const struct cgroup *cgroup, int gpu, uint64_t more) {
    uint64_t used = charged_to(path_of(cgroup->directory), gpu), soft = cgroup->gpus[gpu].soft;
    return used > soft || more > soft - used;
}

static bool is_evictable(struct process *process, int gpu) {
    struct cgroup *cgroup = held_by(process, gpu) ? nearest_limit(process->cgroup, gpu) : NULL;
    return cgroup && exceeds_soft_limit(cgroup, gpu, 0);
}

/* MPS ends one process, whether or not that is enough. */
static bool charge_after_eviction(int gpu, uint64_t size) {
    struct cgroup *cgroup = nearest_limit(self->cgroup, gpu);
    if (!cgroup || exceeds_soft_limit(cgroup, gpu, size)) return false;
    if (!is_within_hard_limit(self, gpu, size) || !mps_evict_one(is_evictable, gpu)) return false;
    for (uint64_t end = now_us() + EVICTION_WAIT_US; now_us() < end; sleep_us(5000))
        if (try_charge(gpu, size)) return true;
    return false;
}

CUresult charge(CUdevice device, uint64_t size) {
    if (device == HOST || !size) return CUDA_SUCCESS;
    int gpu = devices.gpus[device];
    REQUIRE(try_charge(gpu, size) || charge_after_eviction(gpu, size), OUT_OF_MEMORY);
    return CUDA_SUCCESS;
}

void refund(CUdevice device, uint64_t size) {
    if (device == HOST) return;
    struct holding *holding = &self->gpus[devices.gpus[device]];
    holding->used -= size;
    holding->uncharged = smaller(holding->uncharged, holding->used);
}

CUresult device_at(struct location location, CUdevice *device) {
    if (location.type >= LOCATION_HOST && location.type <= LOCATION_CURRENT_NUMA) {
        *device = HOST;
        return CUDA_SUCCESS;
    }
    bool is_domain = location.type == LOCATION_DOMAIN;
    REQUIRE(is_domain || location.type == LOCATION_DEVICE, INVALID_VALUE);
    REQUIRE(!is_domain || location.domain.number < DOMAINS_PER_DEVICE, INVALID_VALUE);
    *device = is_domain ? location.domain.device : location.id;
    return is_device(*device) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

DRIVER_API(cuMemGetInfo, _v2, 3020, size_t *free, size_t *total) {
    BEGIN_CALL();
    struct context *context;
    TRY(current_context(&context));
    int gpu = devices.gpus[context->device];
    struct view view = view_from(self->cgroup, gpu);
    if (free) *free = free_in(view, gpu);
    if (total) *total = view.total;
    return CUDA_SUCCESS;
}
