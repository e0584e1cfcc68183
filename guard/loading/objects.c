#include "loading/objects.h"

#include <string.h>

bool object_holds(const struct object *object, const void *address) {
    for (int i = 0; i < object->segment_count; i++) {
        const ElfW(Phdr) *segment = &object->segments[i];
        uintptr_t offset = (uintptr_t)address - object->base - segment->p_vaddr;
        if (segment->p_type == PT_LOAD && offset < segment->p_memsz) return true;
    }
    return false;
}

static const ElfW(Dyn) * dynamic_section(const struct object *object) {
    static const ElfW(Dyn) empty = {.d_tag = DT_NULL};
    for (int i = 0; i < object->segment_count; i++)
        if (object->segments[i].p_type == PT_DYNAMIC)
            return (void *)(object->base + object->segments[i].p_vaddr);
    return &empty;
}

uintptr_t object_number(const struct object *object, long tag) {
    for (const ElfW(Dyn) *entry = dynamic_section(object); entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag) return entry->d_un.d_val;
    return 0;
}

/* glibc relocates these addresses where it can write them. musl never does. */
static void *relocated(const struct object *object, uintptr_t address) {
    if (!address) return NULL;
    return (void *)(object_holds(object, (void *)address) ? address : address + object->base);
}

void *object_table(const struct object *object, long tag) {
    return relocated(object, object_number(object, tag));
}

const char *object_soname(const struct object *object) {
    uintptr_t offset = object_number(object, DT_SONAME);
    const char *names = offset ? object_table(object, DT_STRTAB) : NULL;
    return names ? names + offset : "";
}

struct symbols object_symbols(const struct object *object) {
    struct symbols found = {0};
    for (const ElfW(Dyn) *entry = dynamic_section(object); entry->d_tag != DT_NULL; entry++) {
        uintptr_t address = entry->d_un.d_ptr;
        switch (entry->d_tag) {
        case DT_SYMTAB: found.entries = relocated(object, address); break;
        case DT_STRTAB: found.names = relocated(object, address); break;
        case DT_VERSYM: found.versions = relocated(object, address); break;
        case DT_GNU_HASH: found.gnu_hash = relocated(object, address); break;
        case DT_HASH: found.plain_hash = relocated(object, address); break;
        default: break;
        }
    }
    return found.entries && found.names ? found : (struct symbols){0};
}

struct gnu_table {
    uint32_t bucket_count, first_hashed;
    const uint32_t *buckets, *chain;
};

static struct gnu_table read_gnu_table(const uint32_t *words) {
    const uint32_t *buckets = (const uint32_t *)((const ElfW(Addr) *)(words + 4) + words[2]);
    return (struct gnu_table){words[0], words[1], buckets, buckets + words[0]};
}

static bool ends_chain(const struct gnu_table *table, uint32_t index) {
    return table->chain[index - table->first_hashed] & 1;
}

size_t symbols_count(const struct symbols *symbols) {
    if (!symbols->gnu_hash) return symbols->plain_hash ? symbols->plain_hash[1] : 0;
    struct gnu_table table = read_gnu_table(symbols->gnu_hash);
    uint32_t last = 0;
    for (uint32_t i = 0; i < table.bucket_count; i++)
        if (table.buckets[i] > last) last = table.buckets[i];
    if (!last) return table.first_hashed;
    while (!ends_chain(&table, last)) last++;
    return (size_t)last + 1;
}

static bool defines(const struct symbols *symbols, uint32_t index, const char *name) {
    enum { SUPERSEDED = 0x8000 };
    const symbol *entry = &symbols->entries[index];
    return entry->st_shndx != SHN_UNDEF &&
           !(symbols->versions && symbols->versions[index] & SUPERSEDED) &&
           strcmp(symbols->names + entry->st_name, name) == 0;
}

static symbol *find_by_gnu_hash(const struct symbols *symbols, const char *name) {
    struct gnu_table table = read_gnu_table(symbols->gnu_hash);
    uint32_t hash = 5381;
    for (const char *letter = name; *letter; letter++) hash = hash * 33 + (uint8_t)*letter;
    for (uint32_t i = table.bucket_count ? table.buckets[hash % table.bucket_count] : 0; i; i++) {
        bool may_match = (table.chain[i - table.first_hashed] | 1) == (hash | 1);
        if (may_match && defines(symbols, i, name)) return &symbols->entries[i];
        if (ends_chain(&table, i)) break;
    }
    return NULL;
}

/* NVML has only this older table. */
static symbol *find_by_plain_hash(const struct symbols *symbols, const char *name) {
    uint32_t bucket_count = symbols->plain_hash[0], hash = 0;
    const uint32_t *buckets = symbols->plain_hash + 2, *chain = buckets + bucket_count;
    for (const char *letter = name; *letter; letter++) {
        hash = (hash << 4) + (uint8_t)*letter;
        hash = (hash ^ (hash & 0xf0000000) >> 24) & 0x0fffffff;
    }
    for (uint32_t i = bucket_count ? buckets[hash % bucket_count] : 0; i; i = chain[i])
        if (defines(symbols, i, name)) return &symbols->entries[i];
    return NULL;
}

symbol *symbols_find(const struct symbols *symbols, const char *name) {
    if (symbols->gnu_hash) return find_by_gnu_hash(symbols, name);
    return symbols->plain_hash ? find_by_plain_hash(symbols, name) : NULL;
}

void *object_function(const struct object *object, const char *name) {
    struct symbols symbols = object_symbols(object);
    return object_address(object, symbols_find(&symbols, name));
}
