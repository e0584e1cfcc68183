/* Shows a program its share as if it were the whole GPU. */
#include "sizes.h"

#include <stdio.h>

#include "ledger.h"
#include "pools.h"

/* Under a driver limit (r615) the driver describes that limit, and only the daemon sees the GPU. */
static int64_t whole_gpu_free(int gpu, uint64_t driver_free, bool driver_answered) {
    if (driver_answered && !(tenant.terms->flags & DRIVER_LIMITED)) return (int64_t)driver_free;
    return gpu_is_watched(gpu) ? tenant.gpu_pages[gpu]->free : HUGE_SIZE;
}

int64_t gpu_free(int gpu) {
    size_t free = 0, total;
    bool answered =
        gpu_of_current_context() == gpu && cuda()->cuMemGetInfo_v2(&free, &total) == CUDA_SUCCESS;
    return whole_gpu_free(gpu, free, answered);
}

static struct nvml_memory share_as_gpu(int gpu, uint64_t driver_free) {
    const struct gpu_page *page = tenant.gpu_pages[gpu];
    int64_t limit = share_of(gpu)->limit, free = whole_gpu_free(gpu, driver_free, true);
    ledger_sweep();
    pools_measure(gpu);
    int64_t used = ledger_usage(gpu).total;
    int64_t by_claim = min(share_of(gpu)->request - used, max(free, page->claimable));
    int64_t available = min(limit - used, max(by_claim, free - page->headroom));
    return (struct nvml_memory){limit, max(0, available) / PAGE * PAGE, used};
}

CUresult cuMemGetInfo_v2(size_t *free, size_t *total) {
    size_t driver_free, driver_total;
    CUresult result = cuda()->cuMemGetInfo_v2(&driver_free, &driver_total);
    if (result != CUDA_SUCCESS) return result;
    struct nvml_memory shown = {.total = driver_total, .free = driver_free};
    int gpu = gpu_of_current_context();
    if (gpu >= 0) shown = share_as_gpu(gpu, driver_free);
    if (free) *free = shown.free;
    if (total) *total = shown.total;
    return result;
}

CUresult cuDeviceTotalMem_v2(size_t *total, CUdevice device) {
    CUresult result = cuda()->cuDeviceTotalMem_v2(total, device);
    int gpu = result == CUDA_SUCCESS ? gpu_of_device(device) : NO_GPU;
    if (gpu >= 0) *total = share_of(gpu)->limit;
    return result;
}

static int gpu_of_nvml_device(void *device) {
    char text[96];
    uint8_t uuid[16];
    if (nvml()->nvmlDeviceGetUUID(device, text, sizeof text) != NVML_SUCCESS) return NO_GPU;
    const char *digits = text + sizeof "GPU" - 1;
    for (int i = 0; i < 16; i++, digits += 2) {
        if (*digits == '-') digits++;
        if (sscanf(digits, "%2hhx", &uuid[i]) != 1) return NO_GPU;
    }
    return gpu_with_uuid(uuid);
}

int nvmlDeviceGetMemoryInfo(void *device, struct nvml_memory *memory) {
    int result = nvml()->nvmlDeviceGetMemoryInfo(device, memory);
    int gpu = result == NVML_SUCCESS ? gpu_of_nvml_device(device) : NO_GPU;
    if (gpu >= 0) *memory = share_as_gpu(gpu, memory->free);
    return result;
}

int nvmlDeviceGetMemoryInfo_v2(void *device, struct nvml_memory_v2 *memory) {
    int result = nvml()->nvmlDeviceGetMemoryInfo_v2(device, memory);
    int gpu = result == NVML_SUCCESS ? gpu_of_nvml_device(device) : NO_GPU;
    if (gpu < 0) return result;
    struct nvml_memory shown = share_as_gpu(gpu, memory->free);
    *memory = (struct nvml_memory_v2){memory->version, shown.total, 0, shown.free, shown.used};
    return result;
}
