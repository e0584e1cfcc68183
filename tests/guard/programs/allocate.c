/* Prints CUDA's result for a context, and then for each size in MiB. It is linked to the driver,
 * or with -DLOADED opens it privately, as the CUDA runtime does. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "driver.h"

int cuCtxSetCurrent(CUcontext);

#ifdef LOADED
#define CUDA(name) ((__typeof__(&name))dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL), #name))
#else
#define CUDA(name) name
#endif

int main(int count, char **sizes) {
    CUcontext context;
    CUdeviceptr address;
    int result = CUDA(cuInit)(0) ?: CUDA(cuDevicePrimaryCtxRetain)(&context, 0);
    printf("%d", result ?: CUDA(cuCtxSetCurrent)(context));
    for (int i = 1; i < count && !result; i++)
        printf(" %d", CUDA(cuMemAlloc_v2)(&address, atol(sizes[i]) << 20));
    puts("");
}
