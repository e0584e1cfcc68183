/* Which process owns which slot of the ledger. pages.h describes the locks. */
#pragma once

#include <stdbool.h>

/* The ledger's file, which is kept open from now on; or -1. */
int slots_open_file(void);

/* A slot that is this process's until it ends; or -1, and errno says why. */
int slots_take(void);

/* Marks the slots of processes that have died. Returns whether any other lives. */
bool slots_sweep(void);

/* Gives up the descriptors that are kept, so that a process that has none left can still claim. */
void slots_free_descriptors(void);

/* Opens and locks again what that, or the program, has closed. */
void slots_mend(void);
