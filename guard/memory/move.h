/* Moves chunks between the GPU and the host. Only the thread that takes orders calls these. */
#pragma once

#include <stdint.h>

/* Each returns NULL, or why it stopped short. What it has moved by then stays moved. */
const char *move_out(int64_t at_least, int64_t deadline);
const char *move_back(int64_t at_most, int64_t deadline);

/* Keeps host memory ready for that much, and no more. Making it is most of the cost of a spill. */
const char *move_prepare(int64_t bytes, int64_t deadline);
