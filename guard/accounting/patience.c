#include "accounting/patience.h"

#include "support.h"

/* A process that is short of CPU time looks stopped too, and must not wait for ever. */
enum { SHORTEST_STOP_MS = 5 * PATIENCE_TICK_MS, MOST_STOPS = 16 };

bool patience_is_over(struct patience *patience, int64_t milliseconds) {
    int64_t now = now_ns();
    bool was_stopped = patience->deadline && patience->stops < MOST_STOPS &&
                       now - patience->asked_at > SHORTEST_STOP_MS * NS_PER_MS;
    if (!patience->deadline || was_stopped) patience->deadline = now + milliseconds * NS_PER_MS;
    patience->stops += was_stopped;
    patience->asked_at = now;
    return now >= patience->deadline;
}
