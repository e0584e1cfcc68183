/* Every call that may start GPU work passes a gate, so that the process can be made quiet. */
#pragma once

#include "../driver.h"

extern _Atomic bool some_function_is_ungated;

/* Returns once no work is queued or running and none can start, or false if that does not happen
 * by the deadline. The caller's context must be the process's only one. */
bool gate_close(int64_t deadline);
void gate_open(void);
