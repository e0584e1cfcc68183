/* Streams, their capture, and kernels, which do nothing but count as work. */
#include "../activity.h"
#include "driver.h"

#define STREAM_LEGACY ((CUstream)1)
enum capture_mode { GLOBAL, THREAD_LOCAL, RELAXED };

struct stream {
    struct object object;
    struct stream_state state;
    enum capture_mode mode;
};

PER_THREAD struct stream own_stream;
PER_THREAD enum capture_mode thread_mode;
PER_THREAD int own_strict_captures;
static int global_captures;

CUresult look_up_stream(CUstream stream, struct stream_state *state) {
    if (IS_A(STREAM, stream)) {
        *state = stream->state;
        REQUIRE(IS_A(CONTEXT, state->context) && state->context->own_bytes, CONTEXT_IS_DESTROYED);
        return CUDA_SUCCESS;
    }
    REQUIRE(!stream || stream == STREAM_LEGACY || stream == STREAM_PER_THREAD, INVALID_HANDLE);
    state->capture = stream == STREAM_PER_THREAD ? own_stream.state.capture : NULL;
    return current_context(&state->context);
}

bool capture_forbids_allocation(void) {
    if (thread_mode == RELAXED) return false;
    return own_strict_captures > 0 || (thread_mode == GLOBAL && global_captures);
}

static void count_capture(enum capture_mode mode, int change) {
    if (mode != RELAXED) own_strict_captures += change;
    if (mode == GLOBAL) global_captures += change;
}

void launch_work(CUdevice device) {
    record_launch(&self->gpus[devices.gpus[device]]);
    mps_start_work();
}

CUresult finish_work(void) {
    trim_pools_to_threshold();
    return mps_finish_work();
}

DRIVER_API(cuStreamCreate, , 2000, CUstream *stream, UNUSED unsigned flags) {
    BEGIN_CALL();
    REQUIRE(stream, INVALID_VALUE);
    struct context *context;
    TRY(current_context(&context));
    *stream = new_object(STREAM, 0, sizeof **stream);
    (*stream)->state.context = context;
    return CUDA_SUCCESS;
}

DRIVER_API(cuStreamDestroy, _v2, 4000, CUstream stream) {
    BEGIN_CALL();
    REQUIRE(IS_A(STREAM, stream), INVALID_HANDLE);
    if (stream->state.capture) count_capture(stream->mode, -1);
    delete_object(stream);
    return CUDA_SUCCESS;
}

DRIVER_API(cuStreamSynchronize, , 2000, CUstream stream) {
    BEGIN_CALL();
    struct stream_state state;
    TRY(look_up_stream(stream, &state));
    REQUIRE(!state.capture, STREAM_CAPTURE_UNSUPPORTED);
    return finish_work();
}

DRIVER_API(cuStreamSynchronize, _ptsz, 7000, CUstream stream) {
    return cuStreamSynchronize(per_thread(stream));
}

DRIVER_API(cuStreamGetCtx, , 9020, CUstream stream, struct context **context) {
    BEGIN_CALL();
    REQUIRE(context, INVALID_VALUE);
    struct stream_state state;
    TRY(look_up_stream(stream, &state));
    *context = state.context;
    return CUDA_SUCCESS;
}

DRIVER_API(cuStreamGetCtx, _ptsz, 9020, CUstream stream, struct context **context) {
    return cuStreamGetCtx(per_thread(stream), context);
}

DRIVER_API(cuStreamGetCtx, _v2, 12050, CUstream stream, struct context **context, void **green) {
    if (green) *green = NULL;
    return cuStreamGetCtx(stream, context);
}

DRIVER_API(cuStreamGetCtx, _v2_ptsz, 12050, CUstream stream, struct context **context,
           void **green) {
    return cuStreamGetCtx_v2(per_thread(stream), context, green);
}

DRIVER_API(cuStreamIsCapturing, , 10000, CUstream stream, int *status) {
    BEGIN_CALL();
    REQUIRE(status, INVALID_VALUE);
    struct stream_state state;
    TRY(look_up_stream(stream, &state));
    *status = state.capture != NULL;
    return CUDA_SUCCESS;
}

DRIVER_API(cuStreamIsCapturing, _ptsz, 10000, CUstream stream, int *status) {
    return cuStreamIsCapturing(per_thread(stream), status);
}

DRIVER_API(cuStreamBeginCapture, _v2, 10010, CUstream stream, enum capture_mode mode) {
    BEGIN_CALL();
    REQUIRE(mode <= RELAXED, INVALID_VALUE);
    REQUIRE(stream && stream != STREAM_LEGACY, STREAM_CAPTURE_UNSUPPORTED);
    struct stream_state state;
    TRY(look_up_stream(stream, &state));
    REQUIRE(!state.capture, ILLEGAL_STATE);
    if (stream == STREAM_PER_THREAD) stream = &own_stream;
    stream->state.capture = new_graph();
    stream->mode = mode;
    count_capture(mode, +1);
    return CUDA_SUCCESS;
}

DRIVER_API(cuStreamBeginCapture, _v2_ptsz, 10010, CUstream stream, enum capture_mode mode) {
    return cuStreamBeginCapture_v2(per_thread(stream), mode);
}

DRIVER_API(cuStreamEndCapture, , 10000, CUstream stream, struct graph **graph) {
    BEGIN_CALL();
    struct stream_state state;
    TRY(look_up_stream(stream, &state));
    REQUIRE(state.capture, ILLEGAL_STATE);
    if (stream == STREAM_PER_THREAD) stream = &own_stream;
    stream->state.capture = NULL;
    count_capture(stream->mode, -1);
    if (graph) *graph = state.capture;
    return CUDA_SUCCESS;
}

DRIVER_API(cuStreamEndCapture, _ptsz, 10000, CUstream stream, struct graph **graph) {
    return cuStreamEndCapture(per_thread(stream), graph);
}

DRIVER_API(cuThreadExchangeStreamCaptureMode, , 10010, enum capture_mode *mode) {
    REQUIRE(mode && *mode <= RELAXED, INVALID_VALUE);
    enum capture_mode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}

#define KERNEL_AND_SHAPE                                                                     \
    UNUSED void *kernel, UNUSED unsigned grid_x, UNUSED unsigned grid_y, UNUSED unsigned grid_z, \
        UNUSED unsigned block_x, UNUSED unsigned block_y, UNUSED unsigned block_z,           \
        UNUSED unsigned shared_bytes

static CUresult launch_kernel(CUstream stream) {
    BEGIN_CALL();
    struct stream_state state;
    TRY(look_up_stream(stream, &state));
    if (!state.capture) launch_work(state.context->device);
    return CUDA_SUCCESS;
}

DRIVER_API(cuLaunchKernel, , 4000, KERNEL_AND_SHAPE, CUstream stream, UNUSED void **arguments,
           UNUSED void **extra) {
    return launch_kernel(stream);
}

DRIVER_API(cuLaunchKernel, _ptsz, 7000, KERNEL_AND_SHAPE, CUstream stream, UNUSED void **arguments,
           UNUSED void **extra) {
    return launch_kernel(per_thread(stream));
}
