#include "memory/pools.h"

#include <stdlib.h>

#include "accounting/attempt.h"
#include "accounting/ledger.h"
#include "gate/captures.h"
#include "gate/gate.h"
#include "memory/graphs.h"
#include "moving/arenas.h"
#include "moving/orders.h"

/* Entries are reused and never freed, so the list is read with no lock. */
static struct pool {
    CUpool _Atomic handle; /* NULL unless the fields below are good */
    _Atomic int readers;   /* who keep a pool that can be destroyed from it */
    _Atomic bool is_default;
    bool is_taken;
    struct driver *_Atomic driver;
    _Atomic int gpu;
    _Atomic bool is_managed, can_move;
    struct pool *next;
} *_Atomic pools;

static struct lock pools_lock;
static _Atomic uint64_t readings_begun[MAX_GPUS];
static uint64_t newest_reading[MAX_GPUS];

static void forget_pools(void) {
    pools_lock = (struct lock){0};
    pools = NULL;
    for (int i = 0; i < drivers_used; i++)
        drivers[i].gpus_with_pools = drivers[i].gpus_with_graphs = 0;
}
IN_FORKED_CHILD(forget_pools)

static uint32_t bit(int gpu) { return (uint32_t)1 << gpu; }

static struct pool *find(CUpool handle) {
    struct pool *pool = pools;
    while (pool && (pool->handle != handle || pool->driver != current_driver)) pool = pool->next;
    return pool;
}

static struct pool *vacancy(void) {
    struct pool *pool = pools;
    while (pool && pool->is_taken) pool = pool->next;
    if (pool || !(pool = calloc(1, sizeof *pool))) return pool;
    pool->next = pools;
    pools = pool;
    return pool;
}

/* Without memory for an entry, NVML will still count the pool. */
static void add(CUpool handle, struct pool_place place, bool is_default) {
    drivers_keep_current_loaded();
    lock(&pools_lock);
    struct pool *pool = find(handle) ? NULL : vacancy();
    if (pool) {
        pool->is_taken = true;
        pool->is_default = is_default;
        pool->driver = current_driver;
        pool->gpu = place.gpu;
        pool->is_managed = place.is_managed;
        pool->can_move = place.can_move;
        pool->handle = handle;
    }
    unlock(&pools_lock);
}

__attribute__((noinline)) static void start_watching(int gpu) {
    CUpool handle;
    int mode = captures_relax();
    CUresult result = real()->cuDeviceGetDefaultMemPool(&handle, device_of(gpu));
    captures_restore(mode);
    if (result == CUDA_SUCCESS) add(handle, (struct pool_place){gpu, .can_move = true}, true);
    drivers_keep_current_loaded();
    current_driver->gpus_with_pools |= bit(gpu);
}

void pools_watch(int gpu) {
    if (gpu >= 0 && !(current_driver->gpus_with_pools & bit(gpu))) start_watching(gpu);
}

void pools_watch_graphs(int gpu) {
    pools_watch(gpu);
    if (gpu >= 0) current_driver->gpus_with_graphs |= bit(gpu);
}

/* A device's default pool is not created, and may have come by a call that has no hook. */
static struct pool *find_among_defaults(CUpool handle) {
    int gpu;
    for (CUdevice device = 0; (gpu = gpu_of_device(device)) != NO_GPU; device++) {
        CUpool foreign;
        pools_watch(gpu);
        if (gpu == FOREIGN_GPU &&
            real()->cuDeviceGetDefaultMemPool(&foreign, device) == CUDA_SUCCESS)
            add(foreign, (struct pool_place){.gpu = gpu}, true);
    }
    return find(handle);
}

struct pool_place place_of_pool(CUpool handle) {
    struct pool *pool = find(handle);
    if (!pool) pool = find_among_defaults(handle);
    return pool ? (struct pool_place){pool->gpu, pool->is_managed, pool->can_move}
                : (struct pool_place){.gpu = NO_GPU};
}

static int64_t attribute(CUpool handle, int name) {
    uint64_t value = 0;
    real()->cuMemPoolGetAttribute(handle, name, &value);
    return (int64_t)value;
}

int64_t pool_idle(CUpool handle) {
    int mode = captures_relax();
    int64_t held = attribute(handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
    int64_t used = attribute(handle, CU_MEMPOOL_ATTR_USED_MEM_CURRENT);
    captures_restore(mode);
    return max(0, held - used);
}

int64_t graph_pool_held(int gpu) {
    uint64_t held = 0;
    real()->cuDeviceGetGraphMemAttribute(device_of(gpu), CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT,
                                         &held);
    return (int64_t)held;
}

static int64_t read_pool(struct pool *pool, int gpu, bool trim) {
    bool may_go = !pool->is_default;
    if (may_go) pool->readers++;
    CUpool handle = pool->handle;
    bool counts = handle && pool->gpu == gpu && pool->driver == current_driver && !pool->is_managed;
    if (counts && trim) real()->cuMemPoolTrimTo(handle, 0);
    int64_t held = counts ? attribute(handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) : 0;
    if (may_go) pool->readers--;
    return held;
}

static int64_t read_current_driver(int gpu, bool trim) {
    int mode = captures_relax();
    bool has_graphs = current_driver->gpus_with_graphs & bit(gpu);
    if (trim && has_graphs) real()->cuDeviceGraphMemTrim(device_of(gpu));
    int64_t held = has_graphs ? graph_pool_held(gpu) : 0;
    for (struct pool *pool = pools; pool; pool = pool->next) held += read_pool(pool, gpu, trim);
    captures_restore(mode);
    return held;
}

static bool can_borrow(int gpu) { return share_of(gpu)->limit > share_of(gpu)->request; }

/* Threads read at the same time, so a figure gives way to one whose reading began later. */
static void store(int gpu, uint64_t reading, int64_t held) {
    lock(&pools_lock);
    if (reading > newest_reading[gpu]) {
        newest_reading[gpu] = reading;
        if (held != ledger_own(gpu, POOLED) && ledger_begin()) {
            ledger_set(gpu, POOLED, held);
            *ledger_note(gpu, IN_POOLS) = can_borrow(gpu) ? held : 0;
            ledger_end();
        }
    }
    unlock(&pools_lock);
}

__attribute__((noinline)) static void update(int gpu, bool trim) {
    struct driver *caller = current_driver; /* which may be NVML */
    uint64_t reading = ++readings_begun[gpu];
    int64_t held = 0;
    for (int i = drivers_used; i--;) {
        if (!(drivers[i].gpus_with_pools & bit(gpu))) continue;
        current_driver = &drivers[i];
        held += read_current_driver(gpu, trim);
    }
    current_driver = caller;
    store(gpu, reading, held);
    if (held && can_borrow(gpu)) orders_listen();
}

void pools_measure(int gpu) {
    if (pools) update(gpu, false);
}

void pools_trim(int gpu) {
    arenas_trim(gpu, ALL_IDLE);
    if (pools) update(gpu, true);
}

/* What a graph's launch takes cannot overflow, so its pool stays if there is another way. */
void pools_give_way(int gpu) {
    attempts_allow_overflow(gpu);
    arenas_trim(gpu, LONG_IDLE);
    if (pools && !(gate_is_fitted && graphs_may_allocate(gpu))) update(gpu, true);
}

static CUresult note(CUresult result, const CUpool *handle, const struct location *location,
                     int type, bool is_default, bool is_ordinary) {
    if (result != CUDA_SUCCESS) return result;
    struct pool_place place = {gpu_of_location(location),
                               .is_managed = type == CU_MEM_ALLOCATION_TYPE_MANAGED};
    place.can_move = is_ordinary && !place.is_managed && place.gpu >= 0 &&
                     location->type == CU_MEM_LOCATION_TYPE_DEVICE;
    if (!place.is_managed) pools_watch(place.gpu);
    add(*handle, place, is_default);
    return result;
}

CUresult cuMemPoolCreate(CUpool *handle, const struct pool_properties *wanted) {
    CUresult result = real()->cuMemPoolCreate(handle, wanted);
    if (result != CUDA_SUCCESS) return result;
    const struct placement *placement = &wanted->placement;
    return note(result, handle, &placement->location, placement->allocation_type, false,
                !placement->handle_types && !wanted->most_bytes && !wanted->usage);
}

CUresult cuMemGetDefaultMemPool(CUpool *handle, struct location *location, int type) {
    CUresult result = real()->cuMemGetDefaultMemPool(handle, location, type);
    return note(result, handle, location, type, true, true);
}

/* The current pool is either one that was created, and is known, or a default one. */
CUresult cuMemGetMemPool(CUpool *handle, struct location *location, int type) {
    CUresult result = real()->cuMemGetMemPool(handle, location, type);
    return note(result, handle, location, type, false, true);
}

CUresult cuMemPoolDestroy(CUpool handle) {
    struct pool *pool = handle ? find(handle) : NULL;
    if (!pool || pool->is_default || !atomic_exchange(&pool->handle, NULL))
        return real()->cuMemPoolDestroy(handle);
    while (pool->readers) sleep_us(50);
    int gpu = pool->gpu;
    arenas_forget_pool(handle);
    CUresult result = real()->cuMemPoolDestroy(handle);
    lock(&pools_lock);
    if (result == CUDA_SUCCESS) pool->is_taken = false;
    else pool->handle = handle;
    unlock(&pools_lock);
    if (gpu >= 0) pools_measure(gpu);
    return result;
}
