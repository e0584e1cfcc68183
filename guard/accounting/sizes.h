#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Free memory on the whole GPU, or HUGE_SIZE if nobody can tell. */
int64_t gpu_free(int gpu);

/* Whether that much can go to the GPU without taking what a claim or the driver needs. */
bool gpu_has_room(int gpu, int64_t bytes);
