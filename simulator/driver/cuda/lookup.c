/* What the library says about itself. All of it works before cuInit. */
#include <string.h>

#include "driver.h"

extern __attribute__((visibility("hidden"))) const struct entry_point __start_entry_points[],
    __stop_entry_points[];

enum { WANTS_PER_THREAD_STREAM = 2 };
enum { FOUND, NO_SUCH_SYMBOL, VERSION_TOO_OLD };

static bool is_per_thread(const struct entry_point *entry) { return strstr(entry->suffix, "_pt"); }

static long preference(const struct entry_point *entry) {
    return entry ? entry->since * 2 + is_per_thread(entry) : 0;
}

DRIVER_API(cuGetProcAddress, _v2, 12000, const char *name, void **address, int version,
           uint64_t flags, int *status) {
    REQUIRE(name && address && flags <= WANTS_PER_THREAD_STREAM, INVALID_VALUE);
    const struct entry_point *best = NULL;
    bool is_known = false;
    for (const struct entry_point *at = __start_entry_points; at < __stop_entry_points; at++) {
        if (strcmp(at->name, name)) continue;
        is_known = true;
        if (at->since > version) continue;
        if (is_per_thread(at) && flags != WANTS_PER_THREAD_STREAM) continue;
        if (preference(at) > preference(best)) best = at;
    }
    *address = best ? best->address : NULL;
    if (status) *status = best ? FOUND : is_known ? VERSION_TOO_OLD : NO_SUCH_SYMBOL;
    return CUDA_SUCCESS;
}

DRIVER_API(cuGetProcAddress, , 11030, const char *name, void **address, int version,
           uint64_t flags) {
    TRY(cuGetProcAddress_v2(name, address, version, flags, NULL));
    return *address ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

DRIVER_API(cuDriverGetVersion, , 2020, int *version) {
    REQUIRE(version, INVALID_VALUE);
    REQUIRE(ledger_open(), NO_DEVICE);
    *version = cuda_version();
    return CUDA_SUCCESS;
}

DRIVER_API(cuGetErrorName, , 6000, CUresult result, const char **out) {
    REQUIRE(out, INVALID_VALUE);
#define AS_NAME(name, code, text) result == code ? "CUDA_" #name:
    *out = CUDA_RESULTS(AS_NAME) NULL;
    return *out ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

DRIVER_API(cuGetErrorString, , 6000, CUresult result, const char **out) {
    REQUIRE(out, INVALID_VALUE);
#define AS_TEXT(name, code, text) result == code ? text:
    *out = CUDA_RESULTS(AS_TEXT) NULL;
    return *out ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
