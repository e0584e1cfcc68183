#pragma once

/* How many this process has on that GPU. */
int context_count(int gpu);
