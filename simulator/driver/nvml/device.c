/* Finding a card, and what it says about itself. */
#include <string.h>

#include "../cgroups.h"
#include "nvml.h"

struct memory {
    uint64_t total, free, used;
};

struct memory_v2 {
    unsigned version;
    uint64_t total, reserved, free, used;
};

#define MEMORY_V2 (2 << 24 | sizeof(struct memory_v2))

NVML_API nvmlDeviceGetCount_v2(unsigned *count) {
    TRY(begin_call());
    REQUIRE(count, INVALID_ARGUMENT);
    *count = visible.count;
    return NVML_SUCCESS;
}

NVML_API nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice *device) {
    TRY(begin_call());
    REQUIRE(device && index < (unsigned)visible.count, INVALID_ARGUMENT);
    *device = &visible.gpus[index];
    return begin_device_call(*device);
}

NVML_API nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice *device) {
    TRY(begin_call());
    REQUIRE(uuid, INVALID_ARGUMENT);
    for (int index = 0; index < visible.count; index++)
        if (!strcmp(ledger->uuids[visible.gpus[index]], uuid))
            return nvmlDeviceGetHandleByIndex_v2(index, device);
    return NVML_NOT_FOUND;
}

NVML_API nvmlDeviceGetUUID(nvmlDevice device, char *buffer, unsigned size) {
    TRY(begin_device_call(device));
    return copy_text(buffer, size, ledger->uuids[*device]);
}

NVML_API nvmlDeviceGetName(nvmlDevice device, char *buffer, unsigned size) {
    TRY(begin_device_call(device));
    return copy_text(buffer, size, GPU_NAME);
}

static nvmlReturn answer(unsigned *out, unsigned value) {
    REQUIRE(out, INVALID_ARGUMENT);
    *out = value;
    return NVML_SUCCESS;
}

NVML_API nvmlDeviceGetIndex(nvmlDevice device, unsigned *index) {
    TRY(begin_device_call(device));
    return answer(index, device - visible.gpus);
}

NVML_API nvmlDeviceGetMinorNumber(nvmlDevice device, unsigned *minor) {
    TRY(begin_device_call(device));
    return answer(minor, *device);
}

NVML_API nvmlDeviceGetComputeMode(nvmlDevice device, unsigned *mode) {
    TRY(begin_device_call(device));
    return answer(mode, 0);
}

NVML_API nvmlDeviceGetMigMode(nvmlDevice device, unsigned *current, unsigned *pending) {
    TRY(begin_device_call(device));
    TRY(answer(current, ledger->faults.mig[*device]));
    return answer(pending, *current);
}

/* The first version counts the driver's reserve as used. */
NVML_API nvmlDeviceGetMemoryInfo(nvmlDevice device, struct memory *memory) {
    TRY(begin_device_call(device));
    REQUIRE(memory, INVALID_ARGUMENT);
    uint64_t free = free_on(*device);
    *memory = (struct memory){ledger->total, free, ledger->total - free};
    return NVML_SUCCESS;
}

NVML_API nvmlDeviceGetMemoryInfo_v2(nvmlDevice device, struct memory_v2 *memory) {
    TRY(begin_device_call(device));
    REQUIRE(memory, INVALID_ARGUMENT);
    REQUIRE(memory->version == MEMORY_V2, VERSION_MISMATCH);
    char cgroup[PATH_SIZE] = "";
    if (ledger->cgroup_count) read_own_cgroup(cgroup);
    struct view view = view_from(cgroup, *device);
    memory->free = free_in(view, *device);
    memory->reserved = view.is_limited ? 0 : driver_reserve();
    memory->total = view.total + memory->reserved;
    memory->used = view.is_limited ? view.used : view.total - memory->free;
    return NVML_SUCCESS;
}
