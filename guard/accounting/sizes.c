/* Shows a program its share as if it were the whole GPU. The figures move only with the tenant's
 * own allocations, since programs take the difference of two for what they used in between. */
#include "accounting/sizes.h"

#include <limits.h>
#include <string.h>

#include "accounting/ledger.h"
#include "accounting/slots.h"
#include "memory/pools.h"
#include "moving/arenas.h"

static struct lock first_look;
static _Atomic bool has_looked;

static void forget_look(void) {
    first_look = (struct lock){0};
    has_looked = false;
}
IN_FORKED_CHILD(forget_look)

/* Under a driver limit (r615) the driver describes that limit, and only the daemon sees the GPU. */
static int64_t whole_gpu_free(int gpu, uint64_t driver_free, bool driver_answered) {
    if (driver_answered && !(tenant.terms->flags & DRIVER_LIMITED)) return (int64_t)driver_free;
    return gpu_is_watched(gpu) ? tenant.gpu_pages[gpu]->free : HUGE_SIZE;
}

int64_t gpu_free(int gpu) {
    size_t free = 0, total;
    bool answered =
        gpu_of_current_context() == gpu && real()->cuMemGetInfo_v2(&free, &total) == CUDA_SUCCESS;
    return whole_gpu_free(gpu, free, answered);
}

bool gpu_has_room(int gpu, int64_t bytes) {
    return !gpu_is_frozen(gpu) && gpu_free(gpu) - bytes >= tenant.gpu_pages[gpu]->headroom;
}

/* A process that has looked keeps a slot, so a tenant with no other slot has nobody to mislead. */
static void look_for_the_first_time(void) {
    if (!ledger_begin()) return;
    ledger_end();
    lock(&first_look);
    if (!has_looked && !slots_sweep())
        for (int gpu = 0; gpu < gpu_count(); gpu++) tenant.ledger_end->reach[gpu] = 0;
    has_looked = true;
    unlock(&first_look);
}

/* Its request and what it could borrow, as things stood when the tenant first looked. */
static int64_t reach_of(int gpu, int64_t used, uint64_t driver_free) {
    _Atomic int64_t *stored = &tenant.ledger_end->reach[gpu];
    int64_t reach = *stored;
    if (reach) return reach;
    int64_t lendable = whole_gpu_free(gpu, driver_free, true) - tenant.gpu_pages[gpu]->headroom;
    int64_t now = max(share_of(gpu)->request, used + lendable);
    return atomic_compare_exchange_strong(stored, &reach, now) ? now : reach;
}

/* What is neither used nor free is `reserved`: neighbours had it, or it is less than a page. */
static struct nvml_memory_v2 share_as_gpu(int gpu, uint64_t driver_free) {
    if (!has_looked) look_for_the_first_time();
    slots_sweep();
    if (current_driver->is_gated) arenas_trim(gpu, TO_THRESHOLD);
    pools_measure(gpu);
    int64_t limit = share_of(gpu)->limit, used = min(ledger_usage(gpu).total, limit);
    int64_t free = max(0, min(limit, reach_of(gpu, used, driver_free)) - used) / PAGE * PAGE;
    return (struct nvml_memory_v2){
        .total = limit, .reserved = limit - used - free, .free = free, .used = used};
}

CUresult cuMemGetInfo_v2(size_t *free, size_t *total) {
    size_t driver_free, driver_total;
    CUresult result = real()->cuMemGetInfo_v2(&driver_free, &driver_total);
    if (result != CUDA_SUCCESS) return result;
    struct nvml_memory_v2 shown = {.total = driver_total, .free = driver_free};
    int gpu = gpu_of_current_context();
    if (gpu >= 0) shown = share_as_gpu(gpu, driver_free);
    if (free) *free = shown.free;
    if (total) *total = shown.total;
    return result;
}

CUresult cuDeviceTotalMem_v2(size_t *total, CUdevice device) {
    CUresult result = real()->cuDeviceTotalMem_v2(total, device);
    int gpu = result == CUDA_SUCCESS ? gpu_of_device(device) : NO_GPU;
    if (gpu >= 0) *total = share_of(gpu)->limit;
    return result;
}

/* The first versions of those two have sizes of 32 bits. */

CUresult cuMemGetInfo(unsigned *free, unsigned *total) {
    size_t wide_free, wide_total;
    CUresult result = real()->cuMemGetInfo(free, total);
    if (result != CUDA_SUCCESS || cuMemGetInfo_v2(&wide_free, &wide_total) != CUDA_SUCCESS)
        return result;
    if (free) *free = min((int64_t)wide_free, UINT_MAX);
    if (total) *total = min((int64_t)wide_total, UINT_MAX);
    return result;
}

CUresult cuDeviceTotalMem(unsigned *total, CUdevice device) {
    CUresult result = real()->cuDeviceTotalMem(total, device);
    int gpu = result == CUDA_SUCCESS ? gpu_of_device(device) : NO_GPU;
    if (gpu >= 0) *total = min(share_of(gpu)->limit, UINT_MAX);
    return result;
}

/* Not by sscanf, whose tables are missing in a thread that another namespace's libc has made. */
static int gpu_of_nvml_device(void *device) {
    static const char digits[] = "0123456789abcdef";
    char text[96] = "";
    struct uuid uuid = {0};
    if (real()->nvmlDeviceGetUUID(device, text, sizeof text) != NVML_SUCCESS) return NO_GPU;
    const char *letter = text + sizeof "GPU" - 1;
    for (size_t half = 0; half < 2 * sizeof uuid; half++, letter++) {
        if (*letter == '-') letter++;
        const char *digit = *letter ? strchr(digits, *letter) : NULL;
        if (!digit) return NO_GPU;
        uuid.bytes[half / 2] = uuid.bytes[half / 2] << 4 | (digit - digits);
    }
    return gpu_with_uuid(&uuid);
}

/* As in NVML itself, the first version counts what is reserved as used. */
int nvmlDeviceGetMemoryInfo(void *device, struct nvml_memory *memory) {
    int result = real()->nvmlDeviceGetMemoryInfo(device, memory);
    int gpu = result == NVML_SUCCESS ? gpu_of_nvml_device(device) : NO_GPU;
    if (gpu < 0) return result;
    struct nvml_memory_v2 shown = share_as_gpu(gpu, memory->free);
    *memory = (struct nvml_memory){shown.total, shown.free, shown.total - shown.free};
    return result;
}

int nvmlDeviceGetMemoryInfo_v2(void *device, struct nvml_memory_v2 *memory) {
    int result = real()->nvmlDeviceGetMemoryInfo_v2(device, memory);
    int gpu = result == NVML_SUCCESS ? gpu_of_nvml_device(device) : NO_GPU;
    if (gpu < 0) return result;
    struct nvml_memory_v2 shown = share_as_gpu(gpu, memory->free);
    shown.version = memory->version;
    *memory = shown;
    return result;
}
