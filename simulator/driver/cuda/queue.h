/*
 * The work that a process has queued, on all of its streams.
 *
 * Work starts when all that it must follow has ended, needs its memory for as long as it runs, and
 * takes effect at its end. Every driver call first catches up with the clock, so what a call sees
 * does not depend on when a thread was scheduled.
 *
 * The functions that wait let other calls in meanwhile: look a handle up again afterwards.
 */
#pragma once

#include "operations.h"

enum ordering { NON_BLOCKING, BLOCKING, LEGACY, WHOLE_CONTEXT };

/* Where work stands in line, which says what it must follow. */
struct position {
    struct context *context;
    uint64_t stream;
    enum ordering ordering;
    uint64_t awaited; /* The serial of work anywhere else, or 0. */
};

/* Returns the work's serial. */
uint64_t enqueue(struct position position, struct operation operation);
void catch_up(void);
/* Has a thread catch up between calls, for as long as there is work. */
void keep_up_in_background(void);

bool is_queue_empty(void);
/* Whether work at that position would start at once. */
bool is_clear(struct position position);
/* Waits for what work at that position would follow, and not for work that comes later. */
void wait_until_clear(struct position position);
void wait_for_room(void);

static inline struct position after_all_of(struct context *context) {
    return (struct position){.context = context, .ordering = WHOLE_CONTEXT};
}
