/* The NVML types that the simulation needs, and what the parts of the library share. */
#pragma once

#include "../visibility.h"

#define NVML_RESULTS(X)                                 \
    X(SUCCESS, 0, "Success")                            \
    X(UNINITIALIZED, 1, "Uninitialized")                \
    X(INVALID_ARGUMENT, 2, "Invalid Argument")          \
    X(NOT_SUPPORTED, 3, "Not Supported")                \
    X(NO_PERMISSION, 4, "Insufficient Permissions")     \
    X(NOT_FOUND, 6, "Not Found")                        \
    X(INSUFFICIENT_SIZE, 7, "Insufficient Size")        \
    X(DRIVER_NOT_LOADED, 9, "Driver Not Loaded")        \
    X(FUNCTION_NOT_FOUND, 13, "Function Not Found")     \
    X(GPU_IS_LOST, 15, "GPU is lost")                   \
    X(OPERATING_SYSTEM, 17, "Operating System Error")   \
    X(MEMORY, 20, "Insufficient Memory")                \
    X(VERSION_MISMATCH, 25, "Argument Version Mismatch")

#define AS_CONSTANT(name, code, text) NVML_##name = code,
typedef enum { NVML_RESULTS(AS_CONSTANT) } nvmlReturn;

/* A handle points at the GPU's number in the ledger. */
typedef const int *nvmlDevice;

#define NVML_API EXPORTED nvmlReturn
#define REQUIRE(condition, error) \
    if (!(condition)) return NVML_##error
#define TRY(call)                      \
    do {                               \
        nvmlReturn failure = (call);   \
        if (failure) return failure;   \
    } while (0)

extern struct gpu_list visible;

/* Every call starts with one of these, which is where the injected faults strike. */
nvmlReturn begin_call(void);
nvmlReturn begin_device_call(nvmlDevice device);

nvmlReturn copy_text(char *buffer, unsigned size, const char *text);
