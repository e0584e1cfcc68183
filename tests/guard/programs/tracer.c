/* Wraps a function of the driver as tracers do. */
#include <dlfcn.h>
#include <stdio.h>

#include "driver.h"

int cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
    printf("traced ");
    return ((__typeof__(&cuMemAlloc_v2))dlsym(RTLD_NEXT, "cuMemAlloc_v2"))(address, size);
}
