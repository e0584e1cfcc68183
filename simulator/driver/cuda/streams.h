/* Streams, which hand work to the queue or, while they are captured, to a graph. */
#pragma once

#include "queue.h"

#define STREAM_LEGACY ((CUstream)1)
#define STREAM_PER_THREAD ((CUstream)2)
/* The `_ptsz` and `_ptds` entry points differ only in what the null stream means. */
static inline CUstream per_thread(CUstream stream) { return stream ? stream : STREAM_PER_THREAD; }

struct stream {
    struct object object;
    struct position position;
    uint64_t capture; /* The key of the last capture that it began or joined. */
};

struct stream_state {
    struct stream *stream; /* NULL for the legacy stream. */
    struct position position;
    struct graph *capture;
};

/* streams.c */

uint64_t new_stream_id(void);
CUresult look_up_stream(CUstream stream, struct stream_state *state);
/* Waits while the queue is full, so that `state` is stale afterwards. */
void submit(const struct stream_state *state, struct operation operation);
/* What the synchronize calls and the query calls do. */
CUresult synchronize(struct position position);
CUresult query(struct position position);

/* capture.c */

/* NULL once that capture has ended. */
struct graph *graph_of_capture(uint64_t key);
void abandon_capture(const struct stream *stream);

/* kernels.c */

#define ADD_SLOWLY_PARAMETERS 4
void count_as_work(CUdevice device);
CUresult describe_kernel(struct operation *kernel, void *function, struct shape shape,
                         void **arguments, void **extra);
void point_at_arguments(void *pointers[ADD_SLOWLY_PARAMETERS], struct arguments *arguments);

/* graphs.c */

void add_operation_node(struct graph *graph, struct operation operation);
