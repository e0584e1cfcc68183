#pragma once

#include <stdint.h>

/* Free memory on the whole GPU, or HUGE_SIZE if nobody can tell. */
int64_t gpu_free(int gpu);
