/* Stream capture. Other streams join one by waiting for an event that was recorded in it. */
#include "streams.h"

enum capture_mode { GLOBAL, THREAD_LOCAL, RELAXED };

struct capture {
    struct object object;
    struct graph *graph;
    const struct stream *origin;
    enum capture_mode mode;
};

PER_THREAD enum capture_mode thread_mode;
PER_THREAD int own_strict_captures;
static int global_captures;
static uint64_t last_capture;

struct graph *graph_of_capture(uint64_t key) {
    struct capture *capture = find_object(CAPTURE, key);
    return capture ? capture->graph : NULL;
}

bool capture_forbids_allocation(void) {
    if (thread_mode == RELAXED) return false;
    return own_strict_captures > 0 || (thread_mode == GLOBAL && global_captures);
}

static void count_capture(enum capture_mode mode, int change) {
    if (mode != RELAXED) own_strict_captures += change;
    if (mode == GLOBAL) global_captures += change;
}

/* False unless this stream began a capture. */
static bool end_capture(const struct stream *stream) {
    struct capture *capture = find_object(CAPTURE, stream->capture);
    if (!capture || capture->origin != stream) return false;
    count_capture(capture->mode, -1);
    delete_object(capture);
    return true;
}

void abandon_capture(const struct stream *stream) { end_capture(stream); }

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
    struct stream_state state;
    TRY(look_up_stream(stream, &state));
    REQUIRE(state.stream, STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE(!state.capture, ILLEGAL_STATE);
    state.stream->capture = ++last_capture;
    struct capture *capture = new_object(CAPTURE, last_capture, sizeof *capture);
    capture->graph = new_graph();
    capture->origin = state.stream;
    capture->mode = mode;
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
    REQUIRE(end_capture(state.stream), STREAM_CAPTURE_UNMATCHED);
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
