/* A deadline that starts when it is first asked about, and starts anew if the process was stopped
 * meanwhile, as by Ctrl-Z or a debugger: nobody could have served it then. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A waiter asks at least this often, so that a long gap means a stop. */
enum { PATIENCE_TICK_MS = 100 };

struct patience {
    int64_t deadline; /* 0 until it starts */
    int64_t asked_at;
    int stops;
};

bool patience_is_over(struct patience *patience, int64_t milliseconds);
