/* Contexts cost hundreds of MiB, so they are capped and claimed like any allocation. */
#include "memory/contexts.h"

#include <inttypes.h>

#include "accounting/ledger.h"
#include "accounting/records.h"
#include "gate/gate.h"
#include "gate/trails.h"
#include "moving/arenas.h"
#include "moving/move.h"
#include "moving/regions.h"

static _Atomic int context_counts[MAX_GPUS];
static _Atomic bool primary_is_opening[MAX_GPUS];

enum { MOST_CONTEXTS = 256 };
static struct lock living_lock;
static int living_count;
static struct living {
    CUcontext context;
    struct driver *driver;
    int gpu;
} living[MOST_CONTEXTS];

static void forget_openings(void) {
    living_lock = (struct lock){0};
    living_count = 0;
    for (int gpu = 0; gpu < MAX_GPUS; gpu++) primary_is_opening[gpu] = false;
}
IN_FORKED_CHILD(forget_openings)

static void list(CUcontext context, int gpu) {
    lock(&living_lock);
    if (living_count < MOST_CONTEXTS)
        living[living_count++] = (struct living){context, current_driver, gpu};
    else gate_note_bypass("the process has more contexts than the guard can wait for");
    unlock(&living_lock);
}

static void unlist(CUcontext context) {
    lock(&living_lock);
    for (int i = living_count; i--;)
        if (living[i].context == context) living[i] = living[--living_count];
    unlock(&living_lock);
}

/* The first from that place in the list on, which it steps past. */
static CUcontext next_on(uint32_t gpus, int *place) {
    CUcontext found = NULL;
    lock(&living_lock);
    for (; !found && *place < living_count; ++*place)
        if (living[*place].driver == current_driver && gpus >> living[*place].gpu & 1)
            found = living[*place].context;
    unlock(&living_lock);
    return found;
}

CUcontext context_on(int gpu) { return next_on((uint32_t)1 << gpu, &(int){0}); }

bool context_finish_work(CUcontext context) {
    if (real()->cuCtxPushCurrent_v2(context) != CUDA_SUCCESS) return false;
    bool is_done = real()->cuCtxSynchronize() == CUDA_SUCCESS;
    checked(real()->cuCtxPopCurrent_v2(&context), "restore the current context");
    return is_done;
}

bool contexts_finish_work(uint32_t gpus) {
    bool is_done = true;
    int place = 0;
    for (CUcontext context; (context = next_on(gpus, &place));)
        is_done &= context_finish_work(context);
    return is_done;
}

static int device_attribute(CUdevice device, int name, int unknown) {
    int value;
    return real()->cuDeviceGetAttribute(&value, name, device) == CUDA_SUCCESS ? value : unknown;
}

/* A context grows with the threads that the GPU can hold: at 2 KiB each this gives 528 MiB for an
 * H200, where NVML measures 518. NVML's figure replaces it as soon as the context exists. */
static struct attempt attempt_context(CUdevice device) {
    int64_t threads =
        (int64_t)device_attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0) *
        device_attribute(device, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 0);
    return (struct attempt){.gpu = gpu_of_device(device), .kind = UNSEEN, .bytes = threads * 2048};
}

/* Left alone, the driver would run without MPS and say nothing. */
static bool lacks_mps(CUdevice device) {
    if (!tenant_needs_mps() || device_attribute(device, CU_DEVICE_ATTRIBUTE_MPS_ENABLED, true))
        return false;
    complain("this tenant asked for sm-sharing, but MPS cannot be reached");
    return true;
}

static CUresult created(const struct attempt *attempt, const CUcontext *context, bool is_new) {
    if (attempt->gpu < 0) return attempt->result;
    if (attempt->result == CUDA_ERROR_OUT_OF_MEMORY && !attempt->patience.deadline)
        complain("no room for a CUDA context (about %" PRId64 "Mi): %" PRId64 "Mi of the %" PRId64
                 "Mi limit are in use",
                 attempt->bytes / MIB, ledger_usage(attempt->gpu).total / MIB,
                 share_of(attempt->gpu)->limit / MIB);
    if (attempt->result != CUDA_SUCCESS) return attempt->result;
    context_counts[attempt->gpu] += is_new;
    if (is_new && gate_is_fitted) list(*context, attempt->gpu);
    records_keep(attempt, CONTEXTS, (const void *)context, 0);
    daemon_measure();
    return CUDA_SUCCESS;
}

#define ATTEMPT(name, ...)                                                                         \
    if (lacks_mps(device)) return CUDA_ERROR_MPS_CONNECTION_FAILED;                                \
    struct attempt attempt = attempt_context(device);                                              \
    while (attempt_next(&attempt)) attempt.result = real()->name(context, __VA_ARGS__)

#define CREATES(name, parameters, ...)                                                             \
    CUresult name parameters {                                                                     \
        ATTEMPT(name, __VA_ARGS__);                                                                \
        return created(&attempt, context, true);                                                   \
    }

/* clang-format off */
CREATES(cuCtxCreate, (CUcontext *context, unsigned flags, CUdevice device), flags, device)
CREATES(cuCtxCreate_v2, (CUcontext *context, unsigned flags, CUdevice device), flags, device)
CREATES(cuCtxCreate_v3,
        (CUcontext *context, void *affinities, int count, unsigned flags, CUdevice device),
        affinities, count, flags, device)
CREATES(cuCtxCreate_v4, (CUcontext *context, void *parameters, unsigned flags, CUdevice device),
        parameters, flags, device)
CREATES(cuGLCtxCreate, (CUcontext *context, unsigned flags, CUdevice device), flags, device)
CREATES(cuGLCtxCreate_v2, (CUcontext *context, unsigned flags, CUdevice device), flags, device)
CREATES(cuVDPAUCtxCreate,
        (CUcontext *context, unsigned flags, CUdevice device, uint32_t decoder, void *look_up),
        flags, device, decoder, look_up)
CREATES(cuVDPAUCtxCreate_v2,
        (CUcontext *context, unsigned flags, CUdevice device, uint32_t decoder, void *look_up),
        flags, device, decoder, look_up)
/* clang-format on */

static bool primary_is_active(CUdevice device) {
    unsigned flags;
    int active = 0;
    real()->cuDevicePrimaryCtxGetState(device, &flags, &active);
    return active;
}

static CUresult retain_primary(CUcontext *context, CUdevice device) {
    if (primary_is_active(device)) return real()->cuDevicePrimaryCtxRetain(context, device);
    ATTEMPT(cuDevicePrimaryCtxRetain, device);
    bool is_new = attempt.gpu >= 0 && attempt.result == CUDA_SUCCESS &&
                  !atomic_exchange(&current_driver->primary_contexts[attempt.gpu], *context);
    return created(&attempt, context, is_new);
}

/* Threads share one primary context, so only the first of them may claim room for it. The others
 * wait for that context, as they would inside the driver. */
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    int gpu = primary_is_active(device) ? NO_GPU : gpu_of_device(device);
    if (gpu < 0) return retain_primary(context, device);
    int depth = gate_step_out();
    while (atomic_exchange(&primary_is_opening[gpu], true)) sleep_us(1000);
    gate_step_in(depth);
    CUresult result = retain_primary(context, device);
    primary_is_opening[gpu] = false;
    return result;
}

/* A context takes its allocations with it. Called while the ledger is open. */
static void destroyed(const struct record *context) {
    bool last = --context_counts[context->gpu] == 0;
    unlist((CUcontext)context->key);
    trails_forget_context((CUcontext)context->key);
    regions_free_all_of((CUcontext)context->key);
    arenas_forget_context((CUcontext)context->key);
    records_lock();
    records_release_owned(context->gpu, last ? 0 : context->key);
    records_unlock();
    if (last) ledger_set(context->gpu, UNSEEN, context->bytes); /* all of it is about to go */
}

/* The guard's own threads must not be using a context as it goes. */
static void keep_own_threads_off(void) {
    move_take_turn();
    trails_pause();
}

static void let_own_threads_on(void) {
    trails_resume();
    move_end_turn();
}

static CUresult destroy(CUresult (*function)(CUcontext), CUcontext context) {
    keep_own_threads_off();
    struct record record = records_begin_free(CONTEXTS, (uintptr_t)context);
    CUresult result = function(context);
    if (record.space && result == CUDA_SUCCESS) destroyed(&record);
    let_own_threads_on();
    return records_end_free(record, result);
}

CUresult cuCtxDestroy(CUcontext context) { return destroy(real()->cuCtxDestroy, context); }
CUresult cuCtxDestroy_v2(CUcontext context) { return destroy(real()->cuCtxDestroy_v2, context); }

CUresult cuCtxAttach(CUcontext *context, unsigned flags) {
    CUresult result = real()->cuCtxAttach(context, flags);
    if (result != CUDA_SUCCESS) return result;
    records_lock();
    struct record *record = records_find(CONTEXTS, (uintptr_t)*context);
    if (record) record->attachments++;
    records_unlock();
    return result;
}

/* The last detachment destroys a context that is not a primary one. PyCUDA ends its own so. */
CUresult cuCtxDetach(CUcontext context) {
    records_lock();
    struct record *record = records_find(CONTEXTS, (uintptr_t)context);
    bool lives_on =
        !record || record->attachments || current_driver->primary_contexts[record->gpu] == context;
    if (record && record->attachments) record->attachments--;
    records_unlock();
    return lives_on ? real()->cuCtxDetach(context) : destroy(real()->cuCtxDetach, context);
}

/* Brackets a call that may drop the last reference to a primary context. */
static bool begin_release(void) {
    bool has_primary = false;
    for (int gpu = 0; gpu < MAX_GPUS; gpu++) has_primary |= !!current_driver->primary_contexts[gpu];
    keep_own_threads_off();
    return has_primary && ledger_begin();
}

static CUresult end_release(bool is_counted, CUresult result) {
    for (int gpu = 0; is_counted && gpu < gpu_count(); gpu++) {
        CUcontext _Atomic *primary = &current_driver->primary_contexts[gpu];
        if (!*primary || primary_is_active(device_of(gpu))) continue;
        struct record record =
            records_begin_free(CONTEXTS, (uintptr_t)atomic_exchange(primary, NULL));
        if (record.space) destroyed(&record);
        records_end_free(record, CUDA_SUCCESS);
    }
    let_own_threads_on();
    if (is_counted) ledger_end();
    return result;
}

#define RELEASES(name, type)                                                                       \
    CUresult name(type what) {                                                                     \
        bool is_counted = begin_release();                                                         \
        return end_release(is_counted, real()->name(what));                                        \
    }

/* clang-format off */
RELEASES(cuDevicePrimaryCtxRelease, CUdevice)
RELEASES(cuDevicePrimaryCtxRelease_v2, CUdevice)
RELEASES(cuDevicePrimaryCtxReset, CUdevice)
RELEASES(cuDevicePrimaryCtxReset_v2, CUdevice)
RELEASES(cuGreenCtxDestroy, void *)
/* clang-format on */

/* A green context retains the primary one, which is therefore opened where the guard sees it. */
CUresult cuGreenCtxCreate(void **green, void *resources, CUdevice device, unsigned flags) {
    CUcontext primary = NULL;
    CUresult result = cuDevicePrimaryCtxRetain(&primary, device);
    if (result != CUDA_SUCCESS) return result;
    result = real()->cuGreenCtxCreate(green, resources, device, flags);
    checked(cuDevicePrimaryCtxRelease_v2(device), "release a primary context");
    return result;
}
