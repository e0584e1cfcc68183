/* One allocation on its way through the cap, and through a claim if the GPU is full:
 *
 *     struct attempt attempt = {.gpu = gpu, .kind = ALLOCATED, .bytes = bytes};
 *     while (attempt_next(&attempt)) attempt.result = real()->cuMemAlloc_v2(address, size);
 *
 * If `result` is then success, the bytes stay charged until the caller releases them. For POOLED,
 * `bytes` is the growth expected, and what stays charged is what the pools turn out to hold. */
#pragma once

#include "accounting/daemon.h"
#include "accounting/tenant.h"

struct attempt {
    int gpu;
    enum kind kind;
    int64_t bytes;
    bool only_if_easy; /* give up rather than ask the driver or the daemon for room */
    bool may_overflow; /* with `on_host`, the caller puts there what the GPU cannot take */
    bool on_host;
    CUresult result;

    bool driver_called;
    bool within_request;
    bool recounted;
    bool has_asked;
    bool granted;
    bool lacks_descriptors, is_unheard;
    struct descriptor claim; /* the daemon keeps the memory for us while this connection is open */
    struct patience patience;
};

bool attempt_next(struct attempt *attempt);

/* The process has given memory back. From now on it can return to its earlier size on a full GPU,
 * since a program counts on getting again what it has freed. */
void attempts_allow_overflow(int gpu);

/* Whether the daemon's budget has room for that much more host memory. */
bool attempt_host_memory(int gpu, int64_t bytes);
