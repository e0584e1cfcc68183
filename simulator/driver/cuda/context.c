/* Contexts, and each thread's stack of them. */
#include <stdlib.h>

#include "mappings.h"
#include "streams.h"

#define DEFAULT_STACK_SIZE 1024
#define MAX_STACK_SIZE (512 * 1024)
enum { LIMIT_STACK_SIZE = 0 };
enum { SCHEDULING_FLAGS = 0x07, ALL_FLAGS = 0xff };

struct frame {
    struct context *context;
    struct frame *below;
};

PER_THREAD struct frame *top;
static struct context *primaries[MAX_GPUS];

static void push(struct context *context) {
    struct frame *frame = malloc(sizeof *frame);
    if (!frame) abort();
    *frame = (struct frame){context, top};
    top = frame;
}

static void pop(void) {
    struct frame *frame = top;
    top = frame->below;
    free(frame);
}

static bool is_active(const struct context *context) {
    return IS_A(CONTEXT, context) && context->own_bytes;
}

CUresult context_status(const struct context *context) {
    return is_active(context) ? context->fault : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult current_context(struct context **context) {
    REQUIRE(top, INVALID_CONTEXT);
    *context = top->context;
    return context_status(*context);
}

/* Also one whose work has faulted. */
static CUresult given_or_current(struct context **context) {
    if (*context) return IS_A(CONTEXT, *context) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
    REQUIRE(top, INVALID_CONTEXT);
    *context = top->context;
    return is_active(*context) ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

/* Measured: 518 MiB on a card with 132 SMs. Every resident thread has a stack. */
static uint64_t context_bytes(uint64_t stack_size) {
    uint64_t stacks = excess(stack_size, DEFAULT_STACK_SIZE) * sm_count() * THREADS_PER_SM;
    return (518 * sm_count() + 66) / 132 * MIB + stacks;
}

static CUresult resize(struct context *context, uint64_t stack_size) {
    uint64_t size = context_bytes(stack_size);
    TRY(charge(context->device, excess(size, context->own_bytes)));
    refund(context->device, excess(context->own_bytes, size));
    context->own_bytes = size;
    context->stack_size = stack_size;
    return CUDA_SUCCESS;
}

static CUresult activate(struct context *context) {
    TRY(mps_open_context(context->device));
    CUresult result = resize(context, DEFAULT_STACK_SIZE);
    if (result) mps_close_context(context->device);
    else context->serial = new_stream_id();
    return result;
}

/* Other calls run meanwhile, so this comes before any check of the context. */
static void drain(struct context *context) {
    while (!is_clear(after_all_of(context))) wait_until_clear(after_all_of(context));
}

/* Once it is drained. */
static void deactivate(struct context *context) {
    if (!context->own_bytes) return;
    synchronize(after_all_of(context));
    context->fault = CUDA_SUCCESS;
    context->flags = 0;
    release_all_of(context);
    close_all_opened_by(context);
    forget_registrations(context);
    refund(context->device, context->own_bytes);
    context->own_bytes = 0;
    mps_close_context(context->device);
}

static struct context *new_context(CUdevice device) {
    struct context *context = new_object(CONTEXT, 0, sizeof *context);
    context->device = device;
    return context;
}

static struct context *primary(CUdevice device) {
    if (!primaries[device]) primaries[device] = new_context(device);
    return primaries[device];
}

DRIVER_API(cuDevicePrimaryCtxRetain, , 7000, struct context **out, CUdevice device) {
    BEGIN_CALL();
    REQUIRE(out, INVALID_VALUE);
    REQUIRE(is_device(device), INVALID_DEVICE);
    struct context *context = primary(device);
    if (!context->own_bytes) TRY(activate(context));
    context->references++;
    *out = context;
    return CUDA_SUCCESS;
}

DRIVER_API(cuDevicePrimaryCtxRelease, _v2, 11000, CUdevice device) {
    BEGIN_CALL();
    REQUIRE(is_device(device), INVALID_DEVICE);
    struct context *context = primary(device);
    if (context->references == 1) drain(context);
    REQUIRE(context->references, INVALID_CONTEXT);
    if (!--context->references) deactivate(context);
    return CUDA_SUCCESS;
}

DRIVER_API(cuDevicePrimaryCtxRelease, , 7000, CUdevice device) {
    return cuDevicePrimaryCtxRelease_v2(device);
}

DRIVER_API(cuDevicePrimaryCtxReset, _v2, 11000, CUdevice device) {
    BEGIN_CALL();
    REQUIRE(is_device(device), INVALID_DEVICE);
    drain(primary(device));
    deactivate(primary(device));
    return CUDA_SUCCESS;
}

DRIVER_API(cuDevicePrimaryCtxReset, , 7000, CUdevice device) {
    return cuDevicePrimaryCtxReset_v2(device);
}

DRIVER_API(cuDevicePrimaryCtxGetState, , 7000, CUdevice device, unsigned *flags, int *active) {
    BEGIN_CALL();
    REQUIRE(flags && active, INVALID_VALUE);
    REQUIRE(is_device(device), INVALID_DEVICE);
    *flags = primary(device)->flags;
    *active = primary(device)->own_bytes != 0;
    return CUDA_SUCCESS;
}

/* At most one way of scheduling. */
static bool are_flags(unsigned flags) {
    return flags <= ALL_FLAGS && __builtin_popcount(flags & SCHEDULING_FLAGS) <= 1;
}

DRIVER_API(cuCtxCreate, _v2, 3020, struct context **out, unsigned flags, CUdevice device) {
    BEGIN_CALL();
    REQUIRE(out && are_flags(flags), INVALID_VALUE);
    REQUIRE(is_device(device), INVALID_DEVICE);
    struct context *context = new_context(device);
    context->flags = flags;
    CUresult result = activate(context);
    if (result) delete_object(context);
    else push(*out = context);
    return result;
}

DRIVER_API(cuCtxCreate, _v3, 11040, struct context **out, UNUSED void *affinities,
           UNUSED int affinity_count, unsigned flags, CUdevice device) {
    return cuCtxCreate_v2(out, flags, device);
}

DRIVER_API(cuCtxCreate, _v4, 12050, struct context **out, UNUSED void *parameters, unsigned flags,
           CUdevice device) {
    return cuCtxCreate_v2(out, flags, device);
}

DRIVER_API(cuCtxDestroy, _v2, 4000, struct context *context) {
    BEGIN_CALL();
    drain(context);
    REQUIRE(IS_A(CONTEXT, context) && context != primaries[context->device], INVALID_CONTEXT);
    if (top && top->context == context) pop();
    deactivate(context);
    delete_object(context);
    return CUDA_SUCCESS;
}

DRIVER_API(cuCtxSetCurrent, , 4000, struct context *context) {
    BEGIN_CALL();
    REQUIRE(!context || IS_A(CONTEXT, context), INVALID_CONTEXT);
    if (top) pop();
    if (context) push(context);
    return CUDA_SUCCESS;
}

DRIVER_API(cuCtxGetCurrent, , 4000, struct context **context) {
    BEGIN_CALL();
    REQUIRE(context, INVALID_VALUE);
    *context = top ? top->context : NULL;
    return CUDA_SUCCESS;
}

DRIVER_API(cuCtxPushCurrent, _v2, 4000, struct context *context) {
    BEGIN_CALL();
    REQUIRE(IS_A(CONTEXT, context), INVALID_CONTEXT);
    push(context);
    return CUDA_SUCCESS;
}

DRIVER_API(cuCtxPopCurrent, _v2, 4000, struct context **context) {
    BEGIN_CALL();
    REQUIRE(top, INVALID_CONTEXT);
    if (context) *context = top->context;
    pop();
    return CUDA_SUCCESS;
}

DRIVER_API(cuCtxGetDevice, _v2, 13000, CUdevice *device, struct context *context) {
    BEGIN_CALL();
    REQUIRE(device, INVALID_VALUE);
    TRY(given_or_current(&context));
    *device = context->device;
    return CUDA_SUCCESS;
}

DRIVER_API(cuCtxGetDevice, , 2000, CUdevice *device) { return cuCtxGetDevice_v2(device, NULL); }

DRIVER_API(cuCtxSynchronize, _v2, 13000, struct context *context) {
    BEGIN_CALL();
    TRY(given_or_current(&context));
    return synchronize(after_all_of(context));
}

DRIVER_API(cuCtxSynchronize, , 2000, void) { return cuCtxSynchronize_v2(NULL); }

DRIVER_API(cuCtxGetFlags, , 7000, unsigned *flags) {
    BEGIN_CALL();
    REQUIRE(flags, INVALID_VALUE);
    struct context *context;
    TRY(current_context(&context));
    *flags = context->flags;
    return CUDA_SUCCESS;
}

DRIVER_API(cuCtxSetFlags, , 12010, unsigned flags) {
    BEGIN_CALL();
    REQUIRE(are_flags(flags), INVALID_VALUE);
    struct context *context;
    TRY(current_context(&context));
    context->flags = flags;
    return CUDA_SUCCESS;
}

DRIVER_API(cuCtxSetLimit, , 3010, int limit, size_t value) {
    BEGIN_CALL();
    struct context *context;
    TRY(current_context(&context));
    if (limit != LIMIT_STACK_SIZE) return CUDA_SUCCESS;
    REQUIRE(value <= MAX_STACK_SIZE, INVALID_VALUE);
    return resize(context, value);
}

DRIVER_API(cuCtxGetLimit, , 3010, size_t *value, int limit) {
    BEGIN_CALL();
    REQUIRE(value, INVALID_VALUE);
    struct context *context;
    TRY(current_context(&context));
    *value = limit == LIMIT_STACK_SIZE ? context->stack_size : 0;
    return CUDA_SUCCESS;
}

/* There is no cuCtxAttach, so the first detachment is the last. */
DRIVER_API(cuCtxDetach, , 2000, struct context *context) { return cuCtxDestroy_v2(context); }

/* A green context is no more than its hold on the primary one. */
DRIVER_API(cuGreenCtxCreate, , 12040, struct context **green, UNUSED void *resources,
           CUdevice device, UNUSED unsigned flags) {
    return cuDevicePrimaryCtxRetain(green, device);
}

DRIVER_API(cuGreenCtxDestroy, , 12040, struct context *green) {
    REQUIRE(green, INVALID_VALUE);
    return cuDevicePrimaryCtxRelease_v2(green->device);
}
