/* Tries a limit of 2Gi, and prints what it saw. A program with -DMAIN, and otherwise a library. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "driver.h"

int cuCtxSetCurrent(CUcontext);

#if defined BY_DLSYM
#define FIND(name) dlsym(driver(), name)
#elif defined BY_DEFAULT
#define FIND(name) (driver(), dlsym(RTLD_DEFAULT, name))
#elif defined BY_NEXT
#define FIND(name) dlsym(RTLD_NEXT, name)
#elif defined BY_DLVSYM /* the driver's functions have no versions, but dlsym has */
#ifdef __x86_64__
#define OLDEST_VERSION "GLIBC_2.2.5"
#else
#define OLDEST_VERSION "GLIBC_2.17"
#endif
#define FIND(name)                                                                                 \
    (dlvsym(driver(), name, "any")                                                                 \
         ?: ((__typeof__(&dlsym))dlvsym(RTLD_DEFAULT, "dlsym", OLDEST_VERSION))(driver(), name))
#elif defined BY_LIBCS_DLSYM
#define FIND(name)                                                                                 \
    ((__typeof__(&dlsym))dlsym(dlopen("libdl.so.2", RTLD_NOW), "dlsym"))(driver(), name)
#endif

#ifdef FIND
#define CUDA(name) ((__typeof__(&name))FIND(#name))
#ifndef FLAGS
#define FLAGS RTLD_NOW
#endif
static void *driver(void) { return dlopen(getenv("DRIVER") ?: "libcuda.so.1", FLAGS); }
#elif defined BY_TABLE
#define CUDA(name)                                                                                 \
    ({                                                                                             \
        static __typeof__(&name) const volatile entry = name;                                      \
        entry;                                                                                     \
    })
#else
#define CUDA(name) name
#endif

#ifdef IN_CONSTRUCTOR
__attribute__((constructor))
#endif
void try_the_cap(void) {
    static int tries;
    CUcontext context;
    CUdeviceptr address;
    size_t free, total = 0;
    if (tries++) return;
    if (!CUDA(cuInit)(0) && !CUDA(cuDevicePrimaryCtxRetain)(&context, 0))
        CUDA(cuCtxSetCurrent)(context);
    CUDA(cuMemGetInfo_v2)(&free, &total);
    int small = CUDA(cuMemAlloc_v2)(&address, 1 << 28);
    int large = CUDA(cuMemAlloc_v2)(&address, 3UL << 30);
    printf("%zuMi %d %d\n", total >> 20, small, large);
    fflush(stdout);
    if (!getenv("KEEP_CONTEXT")) CUDA(cuDevicePrimaryCtxRelease_v2)(0);
}

#ifdef OWN_ASAN_OPTIONS
const char *__asan_default_options(void) { return "protect_shadow_gap=0"; }
#endif

#ifdef MAIN
int main(void) { try_the_cap(); }
#endif
