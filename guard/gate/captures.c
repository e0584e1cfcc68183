/* The gate cannot close while a graph is being captured, so captures are counted. */
#include "gate/gate.h"
#include "loading/drivers.h"

/* A capture can end in failure, and an attempt to end one can fail and leave it going. */
static int is_capturing(CUstream stream) {
    int status = 0;
    real()->cuStreamIsCapturing(stream, &status);
    return status != 0;
}

#define COUNTING(name, meant, parameters, arguments)                                               \
    CUresult name parameters {                                                                     \
        gate_enter();                                                                              \
        int before = is_capturing(meant);                                                          \
        CUresult result = real()->name arguments;                                                  \
        gate_count_captures(is_capturing(meant) - before);                                         \
        gate_leave();                                                                              \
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
        gate_enter();                                                                              \
        gate_note_bypass("a graphics API starts some of the process's work");                      \
        gate_leave();                                                                              \
        return real()->name(stream, parameters);                                                   \
    }
WITH_PTSZ(FOR_GRAPHICS, cuStreamBeginCaptureToCig)
