/* The program and its libraries as they lie in memory. Nothing here calls the dynamic loader, so
 * none of its state changes, not even that of dlerror. */
#pragma once

#include <link.h>

#include "support.h"

typedef ElfW(Sym) symbol;

struct object {
    uintptr_t base;
    const ElfW(Phdr) * segments;
    int segment_count;
    const char *path;
};

static inline struct object object_from(const struct dl_phdr_info *info) {
    return (struct object){info->dlpi_addr, info->dlpi_phdr, info->dlpi_phnum, info->dlpi_name};
}

bool object_holds(const struct object *object, const void *address);

/* Empty if it has none. */
const char *object_soname(const struct object *object);

struct symbols {
    symbol *entries;
    const char *names;
    const ElfW(Half) * versions;
    const uint32_t *gnu_hash, *plain_hash;
};

struct symbols object_symbols(const struct object *object);
size_t symbols_count(const struct symbols *symbols);

/* The default version of a definition, or NULL. */
symbol *symbols_find(const struct symbols *symbols, const char *name);

static inline void *object_address(const struct object *object, const symbol *entry) {
    return entry ? (void *)(object->base + entry->st_value) : NULL;
}

void *object_function(const struct object *object, const char *name);

/* An entry of the object's dynamic section, as a number or as the address that it stands for. */
uintptr_t object_number(const struct object *object, long tag);
void *object_table(const struct object *object, long tag);
