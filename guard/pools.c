#include "pools.h"

#include <pthread.h>
#include <stdlib.h>

#include "ledger.h"
#include "loader.h"

enum { POOL_RESERVED = 5, POOL_USED = 7, GRAPH_RESERVED = 2 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic bool watched[MAX_GPUS], has_graphs[MAX_GPUS];
static struct pool {
    CUpool handle;
    int gpu;
    struct pool *next;
} *pools;

static void forget_pools(void) {
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    pools = NULL;
    for (int gpu = 0; gpu < MAX_GPUS; gpu++) watched[gpu] = false;
}

IN_FORKED_CHILD(forget_pools)

/* Our questions must not invalidate a graph capture that is under way. */
static int allow_calls_in_capture(void) {
    int mode = CAPTURE_RELAXED;
    cuda()->cuThreadExchangeStreamCaptureMode(&mode);
    return mode;
}

static void restore_capture_mode(int mode) { cuda()->cuThreadExchangeStreamCaptureMode(&mode); }

static void add(CUpool handle, int gpu) {
    struct pool *pool = malloc(sizeof *pool);
    if (!pool) return; /* NVML will still count it */
    *pool = (struct pool){handle, gpu, pools};
    pools = pool;
}

void pools_watch(int gpu) {
    if (gpu < 0 || watched[gpu]) return;
    pthread_mutex_lock(&lock);
    CUpool pool;
    int mode = allow_calls_in_capture();
    if (!watched[gpu] &&
        cuda()->cuDeviceGetDefaultMemPool(&pool, tenant.devices[gpu]) == CUDA_SUCCESS)
        add(pool, gpu);
    restore_capture_mode(mode);
    watched[gpu] = true;
    pthread_mutex_unlock(&lock);
}

void pools_watch_graphs(int gpu) {
    pools_watch(gpu);
    if (gpu >= 0) has_graphs[gpu] = true;
}

static int known_gpu(CUpool handle) {
    int gpu = NO_GPU;
    pthread_mutex_lock(&lock);
    for (struct pool *pool = pools; pool; pool = pool->next)
        if (pool->handle == handle) gpu = pool->gpu;
    pthread_mutex_unlock(&lock);
    return gpu;
}

int gpu_of_pool(CUpool handle) {
    int gpu = known_gpu(handle);
    if (gpu != NO_GPU) return gpu;
    /* It may be a device's default pool, which nobody creates. */
    for (CUdevice device = 0; (gpu = gpu_of_device(device)) != NO_GPU; device++) pools_watch(gpu);
    return known_gpu(handle);
}

static int64_t attribute(CUpool pool, int name) {
    uint64_t value = 0;
    cuda()->cuMemPoolGetAttribute(pool, name, &value);
    return (int64_t)value;
}

int64_t pool_idle(CUpool pool) {
    int mode = allow_calls_in_capture();
    int64_t held = attribute(pool, POOL_RESERVED), used = attribute(pool, POOL_USED);
    restore_capture_mode(mode);
    return max(0, held - used);
}

int64_t graph_pool_held(int gpu) {
    uint64_t held = 0;
    cuda()->cuDeviceGetGraphMemAttribute(tenant.devices[gpu], GRAPH_RESERVED, &held);
    return (int64_t)held;
}

static void update(int gpu, bool trim) {
    if (!watched[gpu]) return;
    pthread_mutex_lock(&lock);
    int mode = allow_calls_in_capture();
    if (trim && has_graphs[gpu]) cuda()->cuDeviceGraphMemTrim(tenant.devices[gpu]);
    int64_t held = has_graphs[gpu] ? graph_pool_held(gpu) : 0;
    for (struct pool *pool = pools; pool; pool = pool->next) {
        if (pool->gpu != gpu) continue;
        if (trim) cuda()->cuMemPoolTrimTo(pool->handle, 0);
        held += attribute(pool->handle, POOL_RESERVED);
    }
    restore_capture_mode(mode);
    if (held != ledger_own(gpu, POOLED) && ledger_begin()) {
        ledger_set(gpu, POOLED, held);
        ledger_end();
    }
    pthread_mutex_unlock(&lock);
}

void pools_measure(int gpu) { update(gpu, false); }
void pools_trim(int gpu) { update(gpu, true); }

CUresult cuMemPoolCreate(CUpool *pool, const struct placement *placement) {
    int gpu = gpu_of_placement(placement);
    CUresult result = cuda()->cuMemPoolCreate(pool, placement);
    if (result != CUDA_SUCCESS || gpu == NO_GPU) return result;
    pools_watch(gpu);
    pthread_mutex_lock(&lock);
    add(*pool, gpu);
    pthread_mutex_unlock(&lock);
    return result;
}

CUresult cuMemPoolDestroy(CUpool handle) {
    int gpu = NO_GPU;
    pthread_mutex_lock(&lock);
    CUresult result = cuda()->cuMemPoolDestroy(handle);
    for (struct pool **link = &pools; result == CUDA_SUCCESS && *link; link = &(*link)->next) {
        struct pool *pool = *link;
        if (pool->handle != handle) continue;
        gpu = pool->gpu;
        *link = pool->next;
        free(pool);
        break;
    }
    pthread_mutex_unlock(&lock);
    if (gpu >= 0) pools_measure(gpu);
    return result;
}
