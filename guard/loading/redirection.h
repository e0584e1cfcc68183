/* Makes a library's exported names stand for other functions.
 *
 * Every way of finding a symbol ends in the symbol table of the library that defines it. With that
 * changed, in this process's memory alone, no function of the loader needs a hook. No code changes.
 * Each of these fails only if the kernel lets nothing be written, and then errno says why. */
#pragma once

#include "loading/objects.h"

static inline void point_symbol(const struct object *object, symbol *entry, const void *function) {
    entry->st_value = (uintptr_t)function - object->base;
}

/* Puts an edited copy in the place of the object's symbols. */
bool redirect_symbols(const struct object *object, const symbol *edited, size_t count);

/* Redirects every version of one name. */
bool redirect_name(const struct object *object, const char *name, const void *function);

/* Brings up to date the references to `provider` that were bound before it was redirected. */
bool rebind(const struct object *users, size_t count, const struct object *provider);
