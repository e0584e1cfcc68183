/* The copies of libcuda and of NVML that the process has loaded. Usually there is one of each. */
#pragma once

#include "driver.h"
#include "loading/arrivals.h"
#include "pages.h"

#define AS_POINTER(name, ...) int (*name)(__VA_ARGS__);
struct functions {
    ALL_FUNCTIONS(AS_POINTER)
};

struct driver {
    struct functions real; /* one that this copy lacks fails */
    void (*restore_environment)(void);

    /* An entry of its symbol table, which has that value for as long as this copy is loaded. */
    const symbol *witness;
    uintptr_t witness_value;

    CUcontext _Atomic primary_contexts[MAX_GPUS]; /* by GPU */
    _Atomic CUdevice devices[MAX_GPUS];           /* by GPU */
    _Atomic int gpus[MAX_GPUS]; /* by device: its GPU plus one, once that is known */
    _Atomic uint32_t gpus_with_pools, gpus_with_graphs; /* one bit each */

    uint8_t number; /* its place in `drivers` */
    _Atomic bool stays_loaded;
    bool is_gated; /* NVML never is */
};

enum { MAX_DRIVERS = 34 }; /* both libraries in each of glibc's namespaces, and a second pair */
extern struct driver drivers[MAX_DRIVERS];
extern _Atomic int drivers_used;

/* The copy that the running hook stands for, and its real functions. */
extern PER_THREAD struct driver *current_driver;
static inline const struct functions *real(void) { return &current_driver->real; }

/* Puts the guard before each driver among the new objects. */
void drivers_welcome(const struct arrival *arrival);

/* For a copy that the guard will call unasked, so that dlclose cannot pull it away. */
void drivers_keep_current_loaded(void);

/* Ends a process that would otherwise run with no cap. errno has the cause. */
_Noreturn void drivers_give_up(const char *path);
