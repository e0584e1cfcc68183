/* Borrows, launches, and ends by ending its only thread. */
#include <pthread.h>

#include "driver.h"

int cuCtxSetCurrent(CUcontext);

int main(void) {
    CUcontext context;
    CUdeviceptr address;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
        cuMemAlloc_v2(&address, 1 << 30) ||
        cuLaunchKernel(&address, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL))
        return 1;
    pthread_exit(NULL);
}
