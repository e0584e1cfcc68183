/* Initialisation, versions and errors. */
#include <stdio.h>
#include <string.h>

#include "nvml.h"

struct gpu_list visible;
static thread_lock initialising;
static _Atomic int users;

static void wait_while_hung(void) {
    while (ledger->faults.nvml_hangs) sleep_us(2000);
}

nvmlReturn begin_call(void) {
    REQUIRE(users, UNINITIALIZED);
    wait_while_hung();
    return NVML_SUCCESS;
}

nvmlReturn begin_device_call(nvmlDevice device) {
    TRY(begin_call());
    REQUIRE(device >= visible.gpus && device < visible.gpus + visible.count, INVALID_ARGUMENT);
    REQUIRE(!ledger->faults.lost[*device], GPU_IS_LOST);
    return NVML_SUCCESS;
}

nvmlReturn copy_text(char *buffer, unsigned size, const char *text) {
    REQUIRE(buffer, INVALID_ARGUMENT);
    REQUIRE(strlen(text) < size, INSUFFICIENT_SIZE);
    strcpy(buffer, text);
    return NVML_SUCCESS;
}

NVML_API nvmlInit_v2(void) {
    REQUIRE(ledger_open(), DRIVER_NOT_LOADED);
    wait_while_hung();
    REQUIRE(!ledger->faults.driver_not_loaded, DRIVER_NOT_LOADED);
    lock_threads(&initialising);
    if (!users) visible = gpus_present();
    users++;
    unlock_threads(&initialising);
    return NVML_SUCCESS;
}

NVML_API nvmlInit(void) { return nvmlInit_v2(); }

NVML_API nvmlInitWithFlags(unsigned flags) {
    (void)flags;
    return nvmlInit_v2();
}

NVML_API nvmlShutdown(void) {
    TRY(begin_call());
    users--;
    return NVML_SUCCESS;
}

EXPORTED const char *nvmlErrorString(nvmlReturn result) {
#define AS_TEXT(name, code, text) result == code ? text:
    return NVML_RESULTS(AS_TEXT) "Unknown Error";
}

NVML_API nvmlSystemGetDriverVersion(char *buffer, unsigned size) {
    TRY(begin_call());
    char version[32];
    snprintf(version, sizeof version, "%d.0.0-simulated", (int)ledger->driver);
    return copy_text(buffer, size, version);
}

NVML_API nvmlSystemGetCudaDriverVersion_v2(int *version) {
    TRY(begin_call());
    REQUIRE(version, INVALID_ARGUMENT);
    *version = cuda_version();
    return NVML_SUCCESS;
}

NVML_API nvmlSystemGetCudaDriverVersion(int *version) {
    return nvmlSystemGetCudaDriverVersion_v2(version);
}
