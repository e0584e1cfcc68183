/* Whose turn it is. The daemon publishes an order of turns and their lengths for each round. The
 * turn is the first whose tenant wants it and has some of it left, and then all others are held.
 * Each process counts for itself how long it has given way, so no beacon holds it any longer. */
#pragma once

#include "accounting/tenant.h"

/* Whether the daemon has asked for any of this on one of the tenant's GPUs. */
static inline bool turns_are_taken(void) {
    return tenant.ledger_end && *(volatile const uint32_t *)&tenant.terms->flags & TAKES_TURNS;
}

/* Sets the latches and the beacon, and returns for how long they are right unless the bell rings.
 * It calls no driver. */
int64_t turns_judge(int gpu);

/* The latches stay open unless a keeper will open them again. Only an idle one can be relieved. */
void turns_note_keeper(int gpu);
bool turns_relieve_keeper(int gpu);

/* Says that the trails are being looked at. Work that nobody has seen for long counts as over. */
void turns_note_look(int gpu);

enum latching { UNLATCHED, LATCHED, LATCHED_AND_TIMED };

/* What a launch needs now. */
enum latching turns_latching(int gpu);
