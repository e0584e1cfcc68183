/* What was freed in a stream can be used again at once in that stream, and elsewhere when an event
 * says that the stream has got that far. */
#pragma once

#include "moving/spans.h"

struct lanes {
    struct lock lock;   /* for all of the arena */
    struct stock ready; /* for any stream */
    struct lane *first;
};

/* These take the lock themselves. */

/* Of that size, from what the stream with that ID may use; or NULL. */
struct span *lanes_take(struct lanes *lanes, uint64_t stream, int64_t size);
CUresult lanes_free(struct lanes *lanes, struct span *span, CUstream stream);

/* Makes ready what the streams have finished with, or will have after a wait. */
void lanes_settle(struct lanes *lanes, bool wait);
void lanes_forget_context(struct lanes *lanes, CUcontext context);
