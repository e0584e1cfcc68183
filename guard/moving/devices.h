#pragma once

#include <stdbool.h>

/* Whether the process has opened a device that can be given GPU memory without a call of CUDA, as a
 * network card is through nvidia-peermem. It would go on writing to pages that have been moved. */
bool uses_direct_access(void);
