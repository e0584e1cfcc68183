/* Finds the real driver, and hands out the guard's functions in its place however a program asks:
 * by linking (the guard is preloaded), by dlsym, or by cuGetProcAddress. */
#include "driver.h"

#include <ctype.h>
#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>

#include "loader.h"
#include "spill.h"

struct function {
    const char *name;
    void *hook; /* NULL if the guard only calls it */
};

struct library {
    const char *soname;
    const struct function *functions;
    size_t count;
    void *missing;
    void **real; /* in the order of `functions` */
    void *_Atomic handle; /* set once `real` is complete */
};

static int cuda_missing(void) { return CUDA_NOT_INITIALIZED; }
static int nvml_missing(void) { return NVML_UNINITIALIZED; }

#define HOOKED(name, ...) {#name, name},
#define CALLED(name, ...) {#name, NULL},
#define LIBRARY(prefix, soname, HOOKS, CALLS)                                                      \
    static const struct function prefix##_functions[] = {HOOKS(HOOKED) CALLS(CALLED)};             \
    static struct prefix real_##prefix;                                                            \
    static struct library prefix##_library = {                                                     \
        soname, prefix##_functions, sizeof real_##prefix / sizeof(void *), prefix##_missing,       \
        (void **)&real_##prefix, NULL};                                                            \
    const struct prefix *prefix(void) {                                                            \
        if (!prefix##_library.handle) resolve(&prefix##_library);                                  \
        return &real_##prefix;                                                                     \
    }

/* Takes no lock, since the loader has its own: threads that race here store the same values. */
static void resolve(struct library *library) {
    __typeof__(&dlopen) open_library = ORIGINAL(dlopen);
    void *handle = open_library ? open_library(library->soname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    for (size_t i = 0; i < library->count; i++) {
        void *found = handle ? ORIGINAL(dlsym)(handle, library->functions[i].name) : NULL;
        void *old = __atomic_load_n(&library->real[i], __ATOMIC_ACQUIRE);
        if (!old || (found && old == library->missing))
            __atomic_store_n(&library->real[i], found ? found : library->missing, __ATOMIC_RELEASE);
    }
    if (open_library) ORIGINAL(dlerror)(); /* our failed look-ups are not the program's */
    if (handle) library->handle = handle;
}

LIBRARY(cuda, "libcuda.so.1", CUDA_HOOKS, CUDA_CALLS)
LIBRARY(nvml, "libnvidia-ml.so.1", NVML_HOOKS, NVML_CALLS)

/* Matching by address leaves the choice of version to the driver. A version newer than the guard
 * is passed through, never called with the wrong arguments. */
static void *hook_for(const struct library *library, void *address) {
    for (size_t i = 0; i < library->count; i++)
        if (library->real[i] == address && library->functions[i].hook)
            return library->functions[i].hook;
    return NULL;
}

void *cuda_function(const char *name) {
    cuda();
    return cuda_library.handle ? ORIGINAL(dlsym)(cuda_library.handle, name) : NULL;
}

static void *in_place_of(void *cuda_address) {
    void *hook = hook_for(&cuda_library, cuda_address);
    return hook ? hook : spill_gated(cuda_address);
}

static int hook_index(const struct library *library, const char *name) {
    for (size_t i = 0; i < library->count && library->functions[i].hook; i++)
        if (strcmp(library->functions[i].name, name) == 0) return (int)i;
    return -1;
}

EXPORT void *dlsym(void *restrict handle, const char *restrict name) {
    struct library *library = strncmp(name, "cu", 2) == 0 ? &cuda_library : &nvml_library;
    int index = handle == RTLD_NEXT ? -1 : hook_index(library, name);
#ifdef SPILL
    if (index < 0 && handle != RTLD_NEXT && library == &cuda_library && isupper(name[2])) {
        void *real = cuda_function(name), *found = ORIGINAL(dlsym)(handle, name);
        return found && found == real ? spill_gated(found) : found;
    }
#endif
    if (index < 0) {
        /* RTLD_NEXT and RTLD_DEFAULT depend on who calls, which only a tail call preserves. */
        __attribute__((musttail)) return ORIGINAL(dlsym)(handle, name);
    }
    if (!library->handle) resolve(library);
    void *found = ORIGINAL(dlsym)(handle, name);
    /* The guard must not pass for a driver that is not there. This look-up fails, with a reason. */
    if (found == library->functions[index].hook && library->real[index] == library->missing)
        found = ORIGINAL(dlsym)(RTLD_NEXT, name);
    void *hook = hook_for(library, found);
    return hook ? hook : found;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, uint64_t flags) {
    CUresult result = cuda()->cuGetProcAddress(name, function, version, flags);
    if (result == CUDA_SUCCESS) *function = in_place_of(*function);
    return result;
}

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                             int *status) {
    CUresult result = cuda()->cuGetProcAddress_v2(name, function, version, flags, status);
    if (result == CUDA_SUCCESS) *function = in_place_of(*function);
    return result;
}
