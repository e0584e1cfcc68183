/* What the guard needs from the dynamic loader, without linking to libdl: minimal images lack it,
 * and a preloaded library with a missing dependency would stop every program in them. */
#pragma once

#include "loading/objects.h"

/* The first object that defines a function, which may be the guard. */
bool loader_definer(const char *name, struct object *definer);

/* That object's definition, or NULL. A sanitizer's comes before libc's. */
void *loader_first(const char *name);
#define FIRST(name) ((__typeof__(&name))loader_first(#name))

/* The definition that follows the guard's own, or NULL. */
void *loader_next(const char *name);
#define NEXT(name) ((__typeof__(&name))loader_next(#name))

/* The path that the guard was loaded by. The tenant's files lie beside it. */
const char *loader_own_path(void);
