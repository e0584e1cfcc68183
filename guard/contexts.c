/* Contexts cost hundreds of MiB, so they are capped and claimed like any allocation. */
#include <inttypes.h>

#include "daemon.h"
#include "ledger.h"
#include "loader.h"
#include "records.h"
#include "spill.h"

enum { SM_COUNT = 16, THREADS_PER_SM = 39, MPS_ENABLED = 133 };

static _Atomic int context_counts[MAX_GPUS];
static CUcontext _Atomic primary_contexts[MAX_GPUS];

int context_count(int gpu) { return context_counts[gpu]; }

static int device_attribute(CUdevice device, int name, int unknown) {
    int value;
    return cuda()->cuDeviceGetAttribute(&value, name, device) == CUDA_SUCCESS ? value : unknown;
}

/* A context grows with the threads that the GPU can hold: at 2 KiB each this gives 528 MiB for an
 * H200, where NVML measures 518. NVML's figure replaces it as soon as the context exists. */
static struct attempt attempt_context(CUdevice device) {
    int64_t threads = (int64_t)device_attribute(device, SM_COUNT, 0) *
                      device_attribute(device, THREADS_PER_SM, 0);
    return (struct attempt){.gpu = gpu_of_device(device), .kind = UNSEEN, .bytes = threads * 2048};
}

/* Left alone, the driver would run without MPS and say nothing. */
static bool lacks_mps(CUdevice device) {
    if (!needs_mps() || device_attribute(device, MPS_ENABLED, true)) return false;
    complain("this tenant asked for sm-sharing, but MPS cannot be reached");
    return true;
}

static CUresult created(const struct attempt *attempt, const CUcontext *context) {
    if (attempt->gpu < 0) return attempt->result;
    if (attempt->result == CUDA_OUT_OF_MEMORY && !attempt->deadline)
        complain("no room for a CUDA context (about %" PRId64 "Mi): %" PRId64 "Mi of the %" PRId64
                 "Mi limit are in use",
                 attempt->bytes / MIB, ledger_usage(attempt->gpu).total / MIB,
                 share_of(attempt->gpu)->limit / MIB);
    if (attempt->result != CUDA_SUCCESS) return attempt->result;
    records_keep(attempt, CONTEXTS, context, 0);
    daemon_measure();
    return CUDA_SUCCESS;
}

#define CREATE(name, device, context, ...)                                                         \
    if (lacks_mps(device)) return CUDA_MPS_CONNECTION_FAILED;                                      \
    struct attempt attempt = attempt_context(device);                                              \
    while (attempt_next(&attempt)) attempt.result = cuda()->name(context, __VA_ARGS__);

static CUresult created_ordinary(const struct attempt *attempt, const CUcontext *context) {
    if (attempt->gpu >= 0 && attempt->result == CUDA_SUCCESS) context_counts[attempt->gpu]++;
    return created(attempt, context);
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device) {
    CREATE(cuCtxCreate_v2, device, context, flags, device)
    return created_ordinary(&attempt, context);
}

CUresult cuCtxCreate_v3(CUcontext *context, void *affinities, int count, unsigned flags,
                        CUdevice device) {
    CREATE(cuCtxCreate_v3, device, context, affinities, count, flags, device)
    return created_ordinary(&attempt, context);
}

CUresult cuCtxCreate_v4(CUcontext *context, void *parameters, unsigned flags, CUdevice device) {
    CREATE(cuCtxCreate_v4, device, context, parameters, flags, device)
    return created_ordinary(&attempt, context);
}

static bool primary_is_active(CUdevice device) {
    unsigned flags;
    int active = 0;
    cuda()->cuDevicePrimaryCtxGetState(device, &flags, &active);
    return active;
}

static CUresult retain_primary(CUcontext *context, CUdevice device) {
    if (primary_is_active(device)) return cuda()->cuDevicePrimaryCtxRetain(context, device);
    CREATE(cuDevicePrimaryCtxRetain, device, context, device)
    if (attempt.gpu >= 0 && attempt.result == CUDA_SUCCESS &&
        !atomic_exchange(&primary_contexts[attempt.gpu], *context))
        context_counts[attempt.gpu]++;
    return created(&attempt, context);
}

static _Atomic bool primary_is_opening[MAX_GPUS];

static void forget_openings(void) {
    for (int gpu = 0; gpu < MAX_GPUS; gpu++) primary_is_opening[gpu] = false;
}

IN_FORKED_CHILD(forget_openings)

/* Threads share one primary context, so only the first of them may claim room for it. */
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    int gpu = primary_is_active(device) ? NO_GPU : gpu_of_device(device);
    if (gpu < 0) return retain_primary(context, device);
    while (atomic_exchange(&primary_is_opening[gpu], true)) sleep_ms(1);
    CUresult result = retain_primary(context, device);
    primary_is_opening[gpu] = false;
    return result;
}

/* A context takes its allocations with it. Called while the ledger is open. */
static void destroyed(const struct record *context) {
    bool last = --context_counts[context->gpu] == 0;
    spill_free_all_of((CUcontext)context->key);
    records_lock();
    records_release_owned(context->gpu, last ? 0 : context->key);
    records_unlock();
    if (last) ledger_set(context->gpu, UNSEEN, context->bytes); /* all of it is about to go */
}

CUresult cuCtxDestroy_v2(CUcontext context) {
    struct record record = records_begin_free(CONTEXTS, (uintptr_t)context);
    CUresult result = cuda()->cuCtxDestroy_v2(context);
    if (record.space && result == CUDA_SUCCESS) destroyed(&record);
    return records_end_free(record, result);
}

/* Only the last release destroys a primary context. */
static CUresult release_primary(CUresult (*real)(CUdevice), CUdevice device) {
    int gpu = gpu_of_device(device);
    if (gpu < 0 || !primary_contexts[gpu] || !ledger_begin()) return real(device);
    CUresult result = real(device);
    if (!primary_is_active(device)) {
        CUcontext context = atomic_exchange(&primary_contexts[gpu], NULL);
        struct record record = records_begin_free(CONTEXTS, (uintptr_t)context);
        if (record.space) destroyed(&record);
        records_end_free(record, CUDA_SUCCESS);
    }
    ledger_end();
    return result;
}

#define RELEASES(name)                                                                             \
    CUresult name(CUdevice device) { return release_primary(cuda()->name, device); }
RELEASES(cuDevicePrimaryCtxRelease)
RELEASES(cuDevicePrimaryCtxRelease_v2)
RELEASES(cuDevicePrimaryCtxReset)
RELEASES(cuDevicePrimaryCtxReset_v2)
