/* Events: marks in a stream that the host and other streams can wait for. */
#include "streams.h"

enum { WITHOUT_TIMING = 2 };

struct event {
    struct object object;
    struct context *context;
    unsigned flags;
    uint32_t records;
    /* All three are of the latest record. */
    uint64_t serial, capture, reached_at;
};

static struct position after_event(const struct event *event) {
    return (struct position){.awaited = event->serial};
}

void stamp_event(uint64_t handle, uint32_t record, uint64_t time) {
    struct event *event = find_object(EVENT, handle);
    if (event && event->records == record) event->reached_at = time;
}

static CUresult check_for_host(const struct event *event) {
    REQUIRE(IS_A(EVENT, event), INVALID_HANDLE);
    REQUIRE(!event->capture, CAPTURED_EVENT);
    return context_status(event->context);
}

DRIVER_API(cuEventCreate, , 2000, struct event **event, unsigned flags) {
    BEGIN_CALL();
    REQUIRE(event, INVALID_VALUE);
    struct context *context;
    TRY(current_context(&context));
    *event = new_object(EVENT, 0, sizeof **event);
    (*event)->context = context;
    (*event)->flags = flags;
    return CUDA_SUCCESS;
}

DRIVER_API(cuEventDestroy, _v2, 4000, struct event *event) {
    BEGIN_CALL();
    REQUIRE(IS_A(EVENT, event), INVALID_HANDLE);
    delete_object(event);
    return CUDA_SUCCESS;
}

DRIVER_API(cuEventRecord, , 2000, struct event *event, CUstream stream) {
    BEGIN_CALL();
    struct stream_state state;
    TRY(look_up_stream(stream, &state));
    REQUIRE(IS_A(EVENT, event) && event->context == state.position.context, INVALID_HANDLE);
    struct operation record = {.kind = RECORD, .to = event->object.key, .word = ++event->records};
    event->capture = state.capture ? state.stream->capture : 0;
    event->serial = state.capture ? 0 : enqueue(state.position, record);
    wait_for_room();
    return CUDA_SUCCESS;
}

DRIVER_API(cuEventRecord, _ptsz, 7000, struct event *event, CUstream stream) {
    return cuEventRecord(event, per_thread(stream));
}

DRIVER_API(cuEventQuery, , 2000, struct event *event) {
    BEGIN_CALL();
    TRY(check_for_host(event));
    return query(after_event(event));
}

DRIVER_API(cuEventSynchronize, , 2000, struct event *event) {
    BEGIN_CALL();
    TRY(check_for_host(event));
    struct context *context = event->context;
    TRY(synchronize(after_event(event)));
    return context_status(context);
}

DRIVER_API(cuEventElapsedTime, , 2000, float *milliseconds, struct event *from, struct event *to) {
    BEGIN_CALL();
    REQUIRE(milliseconds, INVALID_VALUE);
    TRY(check_for_host(from));
    TRY(check_for_host(to));
    REQUIRE(from->serial && to->serial, INVALID_HANDLE);
    REQUIRE(!((from->flags | to->flags) & WITHOUT_TIMING), INVALID_HANDLE);
    REQUIRE(is_clear(after_event(from)) && is_clear(after_event(to)), NOT_READY);
    *milliseconds = (int64_t)(to->reached_at - from->reached_at) / 1000.0f;
    return CUDA_SUCCESS;
}

DRIVER_API(cuEventElapsedTime, _v2, 12080, float *milliseconds, struct event *from,
           struct event *to) {
    return cuEventElapsedTime(milliseconds, from, to);
}

DRIVER_API(cuStreamWaitEvent, , 3020, CUstream stream, struct event *event, UNUSED unsigned flags) {
    BEGIN_CALL();
    struct stream_state state;
    TRY(look_up_stream(stream, &state));
    REQUIRE(IS_A(EVENT, event), INVALID_HANDLE);
    if (event->capture) {
        /* A graph's nodes run in the order in which they were added, so joining is enough. */
        struct graph *graph = graph_of_capture(event->capture);
        REQUIRE(graph && state.stream, INVALID_VALUE);
        REQUIRE(!state.capture || state.capture == graph, STREAM_CAPTURE_ISOLATION);
        state.stream->capture = event->capture;
    } else if (event->serial) {
        REQUIRE(!state.capture, STREAM_CAPTURE_ISOLATION);
        state.position.awaited = event->serial;
        submit(&state, (struct operation){.kind = WAIT});
    }
    return CUDA_SUCCESS;
}

DRIVER_API(cuStreamWaitEvent, _ptsz, 7000, CUstream stream, struct event *event, unsigned flags) {
    return cuStreamWaitEvent(per_thread(stream), event, flags);
}
