/* How a process with a compute request tells the others that it wants its turn. Its beacon is a
 * time, which it must keep renewing, in a file that nobody else can write and nobody can shrink. */
#pragma once

#include "support.h"

/* Until that time; 0 puts it out. Returns whether that changed what the others see. */
bool beacon_light(int gpu, int64_t until, int64_t now);

/* Whether any process of the tenant with that seat wants its turn. */
bool beacons_are_lit(int gpu, uint32_t seat, int64_t now);

/* Fetches from the daemon what has changed. For one thread for each GPU. */
void beacons_refresh(int gpu, bool needs_its_own);
