/* Threads allocate and free in every way, against the limit. Prints how often they were served and
 * refused, and the free MiB before and after. */
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "driver.h"

int cuCtxSetCurrent(CUcontext), cuStreamCreate(CUstream *, unsigned), cuStreamSynchronize(CUstream);
int cuMemAddressReserve(CUdeviceptr *, size_t, size_t, CUdeviceptr, unsigned long long);
int cuDeviceGraphMemTrim(CUdevice), cuGraphDestroy(CUgraph);

enum { THREADS = 6, ROUNDS = 400, MIB = 1 << 20, FLOAT = 0x20, RELAXED = 2 };

static const union {
    struct pool_properties for_pools;
    struct allocation_properties for_handles;
} on_device = {{.placement = {CU_MEM_ALLOCATION_TYPE_PINNED, 0, {CU_MEM_LOCATION_TYPE_DEVICE}}}};
static CUcontext primary;
static _Thread_local CUstream stream;
static _Atomic int served, refused;

#define MUST(call) assert((call) == CUDA_SUCCESS)

static bool got(CUresult result) {
    assert(result == CUDA_SUCCESS || result == CUDA_ERROR_OUT_OF_MEMORY);
    ++*(result ? &refused : &served);
    return !result;
}

static void free_async(CUdeviceptr address) {
    MUST(cuMemFreeAsync(address, stream) || cuStreamSynchronize(stream));
}

static void plain(size_t size) {
    CUdeviceptr address;
    size_t pitch;
    if (got(cuMemAlloc_v2(&address, size))) MUST(cuMemFree_v2(address));
    if (got(cuMemAllocManaged(&address, size, 1))) MUST(cuMemFree_v2(address));
    if (got(cuMemAllocPitch_v2(&address, &pitch, MIB, size / MIB, 4))) MUST(cuMemFree_v2(address));
}

static void many_small(size_t size) {
    CUdeviceptr addresses[200];
    int count = 0;
    while (count < 200 && !cuMemAlloc_v2(&addresses[count], size / MIB)) count++;
    while (count--) MUST(cuMemFree_v2(addresses[count]));
}

static void arrays(size_t size) {
    CUarray array;
    struct array_2d flat = {16384, size / 16384 / 16, FLOAT, 4};
    struct array_3d deep = {256, 256, size / MIB, FLOAT, 4, 0};
    if (got(cuArrayCreate_v2(&array, &flat))) MUST(cuArrayDestroy(array));
    if (got(cuArray3DCreate_v2(&array, &deep))) MUST(cuArrayDestroy(array));
    if (got(cuMipmappedArrayCreate(&array, &deep, 2))) MUST(cuMipmappedArrayDestroy(array));
}

static void pools(size_t size) {
    CUdeviceptr address;
    CUpool pool;
    if (got(cuMemAllocAsync(&address, size, stream))) free_async(address);
    MUST(cuMemPoolCreate(&pool, &on_device.for_pools));
    if (got(cuMemAllocFromPoolAsync(&address, size, pool, stream))) free_async(address);
    MUST(cuMemPoolDestroy(pool));
}

static void virtual(size_t size) {
    CUdeviceptr address;
    CUhandle handle, again;
    if (!got(cuMemCreate(&handle, size, &on_device.for_handles, 0))) return;
    MUST(cuMemAddressReserve(&address, size, 0, 0, 0) || cuMemMap(address, size, 0, handle, 0));
    MUST(cuMemRelease(handle) || cuMemRetainAllocationHandle(&again, (void *)address));
    MUST(cuMemUnmap(address, size) || cuMemRelease(again));
}

static void graph(size_t size) {
    CUdeviceptr address;
    CUgraph captured;
    CUgraphExec executable;
    MUST(cuStreamBeginCapture_v2(stream, RELAXED) || cuMemAllocAsync(&address, size, stream));
    MUST(cuStreamEndCapture(stream, &captured));
    MUST(cuGraphInstantiateWithFlags(&executable, captured, 0));
    if (got(cuGraphLaunch(executable, stream))) free_async(address);
    MUST(cuGraphExecDestroy(executable) || cuGraphDestroy(captured));
}

static void context(size_t size) {
    CUcontext own;
    CUdeviceptr address;
    if (!got(cuCtxCreate_v2(&own, 0, 0))) return;
    got(cuMemAlloc_v2(&address, size));
    MUST(cuCtxDestroy_v2(own) || cuCtxSetCurrent(primary));
}

static size_t free_mib(void) {
    size_t free, total;
    MUST(cuMemGetInfo_v2(&free, &total));
    return free / MIB;
}

static void *work(void *number) {
    static void (*const ways[])(size_t) = {plain, many_small, arrays, pools, virtual, graph, context};
    unsigned seed = (uintptr_t)number;
    MUST(cuCtxSetCurrent(primary) || cuStreamCreate(&stream, 1));
    for (int round = 0; round < ROUNDS; round++) {
        size_t mib = rand_r(&seed) % 50 ? 2 + rand_r(&seed) % 200 * 2 : 2048;
        ways[rand_r(&seed) % (sizeof ways / sizeof *ways)](mib * MIB);
        free_mib();
    }
    MUST(cuCtxSetCurrent(NULL));
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    MUST(cuInit(0) || cuDevicePrimaryCtxRetain(&primary, 0) || cuCtxSetCurrent(primary));
    size_t before = free_mib();
    for (uintptr_t i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, work, (void *)i);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    CUdeviceptr address;
    MUST(cuDeviceGraphMemTrim(0));
    assert(cuMemAlloc_v2(&address, (before + 2) * MIB) == CUDA_ERROR_OUT_OF_MEMORY);
    printf("%d %d %zu %zu\n", served, refused, before, free_mib());
}
