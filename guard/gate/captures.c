#include "gate/captures.h"

#include "gate/gate.h"
#include "loading/drivers.h"

static _Atomic int captures, forbidders;

static void forget_captures(void) { captures = forbidders = 0; }
IN_FORKED_CHILD(forget_captures)

bool captures_are_on(void) { return captures; }

bool captures_forbid(void) {
    forbidders++;
    if (!captures) return true;
    forbidders--;
    return false;
}

void captures_allow(void) { forbidders--; }

bool stream_is_capturing(CUstream stream) {
    int status = 0;
    real()->cuStreamIsCapturing(stream, &status);
    return status != 0;
}

int captures_relax(void) {
    int mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    real()->cuThreadExchangeStreamCaptureMode(&mode);
    return mode;
}

void captures_restore(int mode) { real()->cuThreadExchangeStreamCaptureMode(&mode); }

/* A capture can end in failure, and an attempt to end one can fail and leave it going. */
static int before_call(CUstream stream) {
    captures++;
    while (forbidders) sleep_us(100);
    return 1 + stream_is_capturing(stream);
}

#define COUNTING(name, meant, parameters, arguments)                                               \
    CUresult name parameters {                                                                     \
        int counted = before_call(meant);                                                          \
        CUresult result = real()->name arguments;                                                  \
        captures += stream_is_capturing(meant) - counted;                                          \
        return result;                                                                             \
    }
#define WITH_PTSZ_TWIN(name, ...)                                                                  \
    COUNTING(name, stream, __VA_ARGS__) COUNTING(name##_ptsz, per_thread(stream), __VA_ARGS__)

WITH_PTSZ_TWIN(cuStreamBeginCapture, (CUstream stream), (stream))
WITH_PTSZ_TWIN(cuStreamBeginCapture_v2, (CUstream stream, int mode), (stream, mode))
WITH_PTSZ_TWIN(cuStreamBeginCaptureToGraph,
               (CUstream stream, CUgraph graph, void *nodes, void *edges, size_t count, int mode),
               (stream, graph, nodes, edges, count, mode))
WITH_PTSZ_TWIN(cuStreamBeginRecaptureToGraph,
               (CUstream stream, int mode, CUgraph graph, void *callback, void *data),
               (stream, mode, graph, callback, data))
WITH_PTSZ_TWIN(cuStreamEndCapture, (CUstream stream, CUgraph *graph), (stream, graph))

#define FOR_GRAPHICS(name, ...)                                                                    \
    CUresult name(CUstream stream, void *parameters) {                                             \
        gate_note_bypass("a graphics API starts some of the process's work");                      \
        return real()->name(stream, parameters);                                                   \
    }
WITH_PTSZ(FOR_GRAPHICS, cuStreamBeginCaptureToCig)
