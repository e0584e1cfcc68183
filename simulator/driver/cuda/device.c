/* A card: an H100 scaled to the size of its memory. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

enum {
    ATTRIBUTE_SM_COUNT = 16,
    ATTRIBUTE_THREADS_PER_SM = 39,
    ATTRIBUTE_CAPABILITY_MAJOR = 75,
    ATTRIBUTE_VIRTUAL_MEMORY = 102,
    ATTRIBUTE_POSIX_HANDLES = 103,
    ATTRIBUTE_RDMA_WITH_VIRTUAL_MEMORY = 110,
    ATTRIBUTE_MEMORY_POOLS = 115,
    ATTRIBUTE_DMA_BUF = 124,
    ATTRIBUTE_MPS_ENABLED = 133,
    ATTRIBUTE_LOCALITY_DOMAINS = 149,
};

uint64_t sm_count(void) { return larger(1, 132 * ledger->total / (80 * 1024 * MIB)); }

DRIVER_API(cuDeviceGetCount, , 2000, int *count) {
    BEGIN_CALL();
    REQUIRE(count, INVALID_VALUE);
    *count = devices.count;
    return CUDA_SUCCESS;
}

DRIVER_API(cuDeviceGet, , 2000, CUdevice *device, int ordinal) {
    BEGIN_CALL();
    REQUIRE(device, INVALID_VALUE);
    REQUIRE(is_device(ordinal), INVALID_DEVICE);
    *device = ordinal;
    return CUDA_SUCCESS;
}

DRIVER_API(cuDeviceGetName, , 2000, char *name, int size, CUdevice device) {
    BEGIN_CALL();
    REQUIRE(name && size > 0, INVALID_VALUE);
    REQUIRE(is_device(device), INVALID_DEVICE);
    snprintf(name, size, GPU_NAME);
    return CUDA_SUCCESS;
}

DRIVER_API(cuDeviceGetUuid, _v2, 11040, unsigned char *uuid, CUdevice device) {
    BEGIN_CALL();
    REQUIRE(uuid, INVALID_VALUE);
    REQUIRE(is_device(device), INVALID_DEVICE);
    const char *text = ledger->uuids[devices.gpus[device]] + strlen("GPU");
    for (int i = 0; i < 16; i++, text += 2) {
        if (*text == '-') text++;
        uuid[i] = strtoul((char[]){text[0], text[1], 0}, NULL, 16);
    }
    return CUDA_SUCCESS;
}

DRIVER_API(cuDeviceGetUuid, , 9020, unsigned char *uuid, CUdevice device) {
    return cuDeviceGetUuid_v2(uuid, device);
}

static int attribute_value(int attribute) {
    switch (attribute) {
    case ATTRIBUTE_SM_COUNT: return larger(1, sm_count() * mps_thread_percentage() / 100);
    case ATTRIBUTE_THREADS_PER_SM: return THREADS_PER_SM;
    case ATTRIBUTE_CAPABILITY_MAJOR: return 9;
    case ATTRIBUTE_VIRTUAL_MEMORY:
    case ATTRIBUTE_POSIX_HANDLES:
    case ATTRIBUTE_DMA_BUF:
    case ATTRIBUTE_RDMA_WITH_VIRTUAL_MEMORY:
    case ATTRIBUTE_MEMORY_POOLS: return 1;
    case ATTRIBUTE_MPS_ENABLED: return self->mps_server != 0;
    case ATTRIBUTE_LOCALITY_DOMAINS: return DOMAINS_PER_DEVICE;
    default: return 0;
    }
}

DRIVER_API(cuDeviceGetAttribute, , 2000, int *value, int attribute, CUdevice device) {
    BEGIN_CALL();
    REQUIRE(value && attribute > 0, INVALID_VALUE);
    REQUIRE(is_device(device), INVALID_DEVICE);
    *value = attribute_value(attribute);
    return CUDA_SUCCESS;
}

DRIVER_API(cuDeviceTotalMem, _v2, 3020, size_t *total, CUdevice device) {
    BEGIN_CALL();
    REQUIRE(total, INVALID_VALUE);
    REQUIRE(is_device(device), INVALID_DEVICE);
    *total = capacity();
    return CUDA_SUCCESS;
}
