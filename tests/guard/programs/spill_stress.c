/* Holds memory that can move, while threads allocate, free, launch and capture until the input
 * ends. Prints how many rounds they made. */
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "driver.h"

int cuCtxSetCurrent(CUcontext), cuStreamCreate(CUstream *, unsigned), cuGraphDestroy(CUgraph);

enum { THREADS = 4, MIB = 1 << 20 };

static CUcontext primary;
static _Atomic int rounds, stop;

#define MUST(call) assert((call) == CUDA_SUCCESS)

static void *work(void *number) {
    CUstream stream;
    MUST(cuCtxSetCurrent(primary) || cuStreamCreate(&stream, 1));
    for (; !stop; rounds++, usleep(500)) {
        CUdeviceptr address, base;
        CUgraph graph;
        size_t size;
        if (!number) {
            MUST(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
            MUST(cuStreamEndCapture(stream, &graph) || cuGraphDestroy(graph));
        } else if (cuMemAlloc_v2(&address, 4 * MIB) == CUDA_SUCCESS) {
            MUST(cuLaunchKernel(number, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL));
            MUST(cuMemGetAddressRange_v2(&base, &size, address + MIB));
            assert(base == address && size == 4 * MIB);
            MUST(cuMemFree_v2(address));
        }
    }
    MUST(cuCtxSetCurrent(NULL));
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    CUdeviceptr held;
    MUST(cuInit(0) || cuDevicePrimaryCtxRetain(&primary, 0) || cuCtxSetCurrent(primary));
    MUST(cuMemAlloc_v2(&held, 1280 * MIB));
    for (uintptr_t i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, work, (void *)i);
    puts("ready");
    fflush(stdout);
    getchar();
    stop = 1;
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    MUST(cuMemFree_v2(held));
    printf("%d\n", rounds);
}
