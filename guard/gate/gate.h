/* Every call of the driver passes a gate, so that the process can be made quiet. While the gate is
 * closed no hook is running, so whoever closed it has the guard's memory to themselves. Work
 * that has passed it may still wait at a latch for its turn, unless the gate is being closed. */
#pragma once

#include "support.h"

/* Only for a tenant with MAY_SPILL. Settled when the first driver is loaded. */
extern bool gate_is_fitted;

/* Brackets such a call. Nests. */
void gate_enter(void);
void gate_leave(void);

/* As gate_enter for a fitted gate, but where that would wait, it fails. */
bool gate_try_to_enter(void);

/* Brackets a long wait inside a hook. The second takes what the first returned. */
int gate_step_out(void);
void gate_step_in(int before);

bool gate_is_draining(void);
bool gate_is_closed(void);

/* The program can start work that does not pass the gate, which is then never closed. */
void gate_note_bypass(const char *how);

/* For one thread at a time, from outside. Returns NULL once no work is queued or running and none
 * can start, or why that did not happen by the deadline. `is_slowed` expects a long queue. */
const char *gate_close(int64_t deadline, bool is_slowed);
void gate_open(void);
