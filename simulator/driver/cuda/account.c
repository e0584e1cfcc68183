/* The only place where a process's share of a card changes. */
#include "driver.h"

CUresult charge(CUdevice device, uint64_t size) {
    if (device == HOST || !size) return CUDA_SUCCESS;
    int gpu = devices.gpus[device];
    ledger_lock(MEMORY_LOCK);
    bool fits = has_room(gpu, size);
    if (fits) self->gpus[gpu].used += size;
    ledger_unlock(MEMORY_LOCK);
    return fits ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

void refund(CUdevice device, uint64_t size) {
    if (device == HOST) return;
    struct holding *holding = &self->gpus[devices.gpus[device]];
    holding->used -= size;
}

CUresult device_at(struct location location, CUdevice *device) {
    REQUIRE(location.type >= LOCATION_DEVICE && location.type <= LOCATION_LAST, INVALID_VALUE);
    REQUIRE(location.type != LOCATION_DEVICE || is_device(location.id), INVALID_DEVICE);
    *device = location.type == LOCATION_DEVICE ? location.id : HOST;
    return CUDA_SUCCESS;
}

DRIVER_API(cuMemGetInfo, _v2, 3020, size_t *free, size_t *total) {
    BEGIN_CALL();
    struct context *context;
    TRY(current_context(&context));
    if (free) *free = free_on(devices.gpus[context->device]);
    if (total) *total = capacity();
    return CUDA_SUCCESS;
}
