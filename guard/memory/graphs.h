#pragma once

#include <stdbool.h>

/* Whether an executable graph has allocation nodes on that GPU. */
bool graphs_may_allocate(int gpu);
