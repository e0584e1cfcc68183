/* Every call that may start GPU work passes a gate, so that the process can be made quiet. */
#pragma once

#include "support.h"

/* Only for a tenant with MAY_SPILL. Settled when the first driver is loaded. */
extern bool gate_is_fitted;

/* Brackets such a call. Nests. */
void gate_enter(void);
void gate_leave(void);

/* As gate_enter for a fitted gate, but where that would wait, it fails. */
bool gate_try_to_enter(void);

/* Between those two: that many graph captures have begun, or ended if it is negative. */
void gate_count_captures(int change);

/* The program can start work that does not pass the gate, which is then never closed. */
void gate_note_bypass(const char *how);

/* Returns NULL once no work is queued or running and none can start, or why that did not happen by
 * the deadline. The caller's context must be the process's only one. */
const char *gate_close(int64_t deadline);
void gate_open(void);
