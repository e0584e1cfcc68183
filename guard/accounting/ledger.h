/* The tenant's sum over its processes. No lock spans processes, so none can stall another. */
#pragma once

#include "accounting/tenant.h"

struct usage {
    int64_t total;
    int64_t requested; /* what the program asked for: the total without contexts and code */
};

/* Brackets a driver call that changes this process's memory, so that a figure which NVML gave
 * meanwhile is not taken for the truth. Nests. Fails if the tenant has no slot left. */
bool ledger_begin(void);
void ledger_end(void);

/* Between those two: adds to this process's account if the tenant stays within its limit. */
bool ledger_charge(int gpu, enum kind kind, int64_t bytes, struct usage *before);
void ledger_release(int gpu, enum kind kind, int64_t bytes);
void ledger_add(int gpu, enum kind kind, int64_t bytes);
void ledger_set(int gpu, enum kind kind, int64_t bytes);

int64_t ledger_own(int gpu, enum kind kind);
struct usage ledger_usage(int gpu);

bool ledger_has_slot(void);

/* For a process that has one. */
_Atomic int64_t *ledger_note(int gpu, enum note note);
