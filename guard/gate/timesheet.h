/* What the tenant has had of a GPU's time, over all of its processes, and its compute limit. */
#pragma once

#include "accounting/tenant.h"

/* Time that a sibling has entered already does not count again. `place` is that of the turn. */
void timesheet_enter(int gpu, enum standing standing, int place, int64_t from, int64_t to);

/* For how long it can go on like that in the round that began then, before it is at its limit. */
int64_t timesheet_time_left(int gpu, enum standing standing, int64_t round);
