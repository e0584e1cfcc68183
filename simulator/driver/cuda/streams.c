#include "streams.h"

enum { DOES_NOT_BLOCK = 1 };

PER_THREAD struct stream own_stream;

/* Never 0, which in a position stands for the legacy stream. */
uint64_t new_stream_id(void) {
    static uint64_t last;
    return ++last;
}

CUresult look_up_stream(CUstream handle, struct stream_state *state) {
    struct stream *stream = IS_A(STREAM, handle);
    *state = (struct stream_state){.position.ordering = LEGACY};
    if (handle == STREAM_PER_THREAD) {
        stream = &own_stream;
        if (!stream->position.stream)
            stream->position = (struct position){.stream = new_stream_id(), .ordering = BLOCKING};
    }
    REQUIRE(stream || !handle || handle == STREAM_LEGACY, INVALID_HANDLE);
    if (stream)
        *state = (struct stream_state){stream, stream->position, graph_of_capture(stream->capture)};
    struct context **context = &state->position.context;
    return *context ? context_status(*context) : current_context(context);
}

void submit(const struct stream_state *state, struct operation operation) {
    if (state->capture) return add_operation_node(state->capture, operation);
    if (is_kernel(&operation)) count_as_work(state->position.context->device);
    enqueue(state->position, operation);
    wait_for_room();
}

CUresult query(struct position position) {
    REQUIRE(is_clear(position), NOT_READY);
    return is_queue_empty() ? mps_finish_work() : CUDA_SUCCESS;
}

CUresult synchronize(struct position position) {
    wait_until_clear(position);
    trim_pools_to_threshold();
    if (is_queue_empty()) TRY(mps_finish_work());
    return position.context ? context_status(position.context) : CUDA_SUCCESS;
}

DRIVER_API(cuStreamCreate, , 2000, CUstream *stream, unsigned flags) {
    BEGIN_CALL();
    REQUIRE(stream && flags <= DOES_NOT_BLOCK, INVALID_VALUE);
    struct context *context;
    TRY(current_context(&context));
    *stream = new_object(STREAM, 0, sizeof **stream);
    (*stream)->position = (struct position){
        .context = context,
        .stream = new_stream_id(),
        .ordering = flags == DOES_NOT_BLOCK ? NON_BLOCKING : BLOCKING,
    };
    return CUDA_SUCCESS;
}

DRIVER_API(cuStreamCreateWithPriority, , 5050, CUstream *stream, unsigned flags,
           UNUSED int priority) {
    return cuStreamCreate(stream, flags);
}

/* Its queued work goes on. */
DRIVER_API(cuStreamDestroy, _v2, 4000, CUstream stream) {
    BEGIN_CALL();
    REQUIRE(IS_A(STREAM, stream), INVALID_HANDLE);
    abandon_capture(stream);
    delete_object(stream);
    return CUDA_SUCCESS;
}

DRIVER_API(cuStreamSynchronize, , 2000, CUstream stream) {
    BEGIN_CALL();
    struct stream_state state;
    TRY(look_up_stream(stream, &state));
    REQUIRE(!state.capture, STREAM_CAPTURE_UNSUPPORTED);
    return synchronize(state.position);
}

DRIVER_API(cuStreamSynchronize, _ptsz, 7000, CUstream stream) {
    return cuStreamSynchronize(per_thread(stream));
}

DRIVER_API(cuStreamQuery, , 2000, CUstream stream) {
    BEGIN_CALL();
    struct stream_state state;
    TRY(look_up_stream(stream, &state));
    REQUIRE(!state.capture, STREAM_CAPTURE_UNSUPPORTED);
    return query(state.position);
}

DRIVER_API(cuStreamQuery, _ptsz, 7000, CUstream stream) {
    return cuStreamQuery(per_thread(stream));
}

DRIVER_API(cuStreamGetCtx, , 9020, CUstream stream, struct context **context) {
    BEGIN_CALL();
    REQUIRE(context, INVALID_VALUE);
    struct stream_state state;
    TRY(look_up_stream(stream, &state));
    *context = state.position.context;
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

/* Each context has its own legacy stream, and its own default stream for each thread. */
DRIVER_API(cuStreamGetId, , 12000, CUstream stream, uint64_t *id) {
    BEGIN_CALL();
    REQUIRE(id, INVALID_VALUE);
    struct stream_state state;
    TRY(look_up_stream(stream, &state));
    uint64_t own = state.position.stream;
    *id = IS_A(STREAM, stream) ? own : own << 32 | state.position.context->serial;
    return CUDA_SUCCESS;
}

DRIVER_API(cuStreamGetId, _ptsz, 12000, CUstream stream, uint64_t *id) {
    return cuStreamGetId(per_thread(stream), id);
}
