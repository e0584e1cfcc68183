/* Tells the guard of each library that is loaded, before any constructor can call into it. */
#pragma once

#include "loading/objects.h"

/* Objects of one namespace that have been relocated, and have not run yet. */
struct arrival {
    const struct object *objects;
    size_t count;
    bool is_at_start;                  /* they came with the program, and are never unloaded */
    void (*restore_environment)(void); /* each namespace has its own */
};

typedef void welcome(const struct arrival *arrival);

/* A namespace of dlmopen has a copy of the guard, which only reports to the process's first. */
struct handover {
    welcome *first_guard;
    bool is_called; /* by a library, which therefore keeps that copy loaded */
};

#define HANDOVER sublet_handover
#define HANDOVER_NAME "sublet_handover"

welcome *arrivals_first_guard(void);
