/* Puts the gate before driver functions whose signatures the guard does not know.
 *
 * A function that a program looks up is gated whatever it is, so that one newer than the guard is
 * safe too. For a program that links to the driver, those that touch memory are listed below. */
#include "../spill.h"
#include "../tenant.h"
#include "gate.h"

/* More than any driver function takes. Passing on what the caller never set does no harm. */
#define PARAMETERS                                                                                 \
    long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k,       \
        long l, long m, long n, long o, long p, double x, double y
#define ARGUMENTS a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, x, y

typedef CUresult forwarder(PARAMETERS);

#define THROUGH_GATE(function)                                                                     \
    gate_enter();                                                                                  \
    CUresult result = ((forwarder *)(function))(ARGUMENTS);                                        \
    gate_leave();                                                                                  \
    return result;

#define EIGHT(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
#define SIXTY_FOUR(X, n)                                                                           \
    EIGHT(X, n##0) EIGHT(X, n##1) EIGHT(X, n##2) EIGHT(X, n##3)                                    \
    EIGHT(X, n##4) EIGHT(X, n##5) EIGHT(X, n##6) EIGHT(X, n##7)
#define FIVE_TWELVE(X, n)                                                                          \
    SIXTY_FOUR(X, n##0) SIXTY_FOUR(X, n##1) SIXTY_FOUR(X, n##2) SIXTY_FOUR(X, n##3)                \
    SIXTY_FOUR(X, n##4) SIXTY_FOUR(X, n##5) SIXTY_FOUR(X, n##6) SIXTY_FOUR(X, n##7)
#define EACH_PLACE(X) FIVE_TWELVE(X, 00) FIVE_TWELVE(X, 01) FIVE_TWELVE(X, 02) /* octal numbers */

enum { PLACES = 3 * 512 }; /* driver 580 has under 1,000 functions */

static void *_Atomic targets[PLACES];
_Atomic bool some_function_is_ungated;

#define DEFINE_FORWARDER(place)                                                                    \
    static CUresult forward_##place(PARAMETERS) { THROUGH_GATE((void *)targets[place]) }
#define NAME_FORWARDER(place) forward_##place,
EACH_PLACE(DEFINE_FORWARDER)
static forwarder *const forwarders[PLACES] = {EACH_PLACE(NAME_FORWARDER)};

void *spill_gated(void *function) {
    if (!function) return NULL;
    for (int place = 0; place < PLACES; place++) {
        void *found = targets[place];
        if (!found && atomic_compare_exchange_strong(&targets[place], &found, function))
            found = function;
        if (found == function) return forwarders[place];
    }
    some_function_is_ungated = true;
    return function;
}

static CUresult missing(void) { return CUDA_NOT_INITIALIZED; }

#define LINKED(name, ...)                                                                          \
    EXPORT CUresult name(PARAMETERS) {                                                             \
        static void *_Atomic real;                                                                 \
        if (!real) real = cuda_function(#name);                                                    \
        THROUGH_GATE(real ? (void *)real : (void *)missing)                                        \
    }
#define SYNCHRONOUS(name) LINKED(name) LINKED(name##_ptds)
#define ON_STREAM(name) WITH_PTSZ(LINKED, name)
#define COPY(kind) SYNCHRONOUS(cuMemcpy##kind##_v2) ON_STREAM(cuMemcpy##kind##Async_v2)
#define SET(kind) SYNCHRONOUS(cuMemset##kind##_v2) ON_STREAM(cuMemset##kind##Async)
#define BOTH_VERSIONS(name) ON_STREAM(name) ON_STREAM(name##_v2)

ON_STREAM(cuLaunchKernel) ON_STREAM(cuLaunchKernelEx) ON_STREAM(cuLaunchCooperativeKernel)
LINKED(cuLaunchCooperativeKernelMultiDevice)
LINKED(cuLaunch) LINKED(cuLaunchGrid) LINKED(cuLaunchGridAsync)
SYNCHRONOUS(cuMemcpy) ON_STREAM(cuMemcpyAsync)
SYNCHRONOUS(cuMemcpyPeer) ON_STREAM(cuMemcpyPeerAsync)
SYNCHRONOUS(cuMemcpy3DPeer) ON_STREAM(cuMemcpy3DPeerAsync)
COPY(HtoD) COPY(DtoH) COPY(DtoD) COPY(2D) COPY(3D)
SYNCHRONOUS(cuMemcpyDtoA_v2) SYNCHRONOUS(cuMemcpyAtoD_v2) SYNCHRONOUS(cuMemcpy2DUnaligned_v2)
BOTH_VERSIONS(cuMemcpyBatchAsync) BOTH_VERSIONS(cuMemcpy3DBatchAsync)
SET(D8) SET(D16) SET(D32) SET(D2D8) SET(D2D16) SET(D2D32)
BOTH_VERSIONS(cuStreamWriteValue32) BOTH_VERSIONS(cuStreamWriteValue64)
BOTH_VERSIONS(cuStreamWaitValue32) BOTH_VERSIONS(cuStreamWaitValue64)
BOTH_VERSIONS(cuStreamBatchMemOp) ON_STREAM(cuMemBatchDecompressAsync)
