#include "loader.h"

#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

static bool is_guard(const struct dl_phdr_info *object) {
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        uintptr_t offset = (uintptr_t)is_guard - object->dlpi_addr - segment->p_vaddr;
        if (segment->p_type == PT_LOAD && offset < segment->p_memsz) return true;
    }
    return false;
}

static const void *dynamic_table(const struct dl_phdr_info *object, long tag) {
    for (int i = 0; i < object->dlpi_phnum; i++) {
        if (object->dlpi_phdr[i].p_type != PT_DYNAMIC) continue;
        const ElfW(Dyn) *entry = (void *)(object->dlpi_addr + object->dlpi_phdr[i].p_vaddr);
        for (; entry->d_tag != DT_NULL; entry++) {
            if (entry->d_tag != tag) continue;
            /* glibc has relocated these addresses; musl and the vDSO have not. */
            uintptr_t address = entry->d_un.d_ptr;
            return (void *)(address < object->dlpi_addr ? address + object->dlpi_addr : address);
        }
    }
    return NULL;
}

struct search {
    const char *name;
    void *found;
    bool past_guard;
};

static int search_object(struct dl_phdr_info *object, size_t size, void *data) {
    (void)size;
    struct search *search = data;
    /* An earlier object may itself interpose, and would call the guard again. */
    if (is_guard(object)) {
        search->past_guard = true;
        return 0;
    }
    if (!search->past_guard) return 0;
    const uint32_t *table = dynamic_table(object, DT_GNU_HASH);
    const ElfW(Sym) *symbols = dynamic_table(object, DT_SYMTAB);
    const char *names = dynamic_table(object, DT_STRTAB);
    const ElfW(Half) *versions = dynamic_table(object, DT_VERSYM);
    if (!table || !symbols || !names) return 0;

    uint32_t hash = 5381;
    for (const char *letter = search->name; *letter; letter++) hash = hash * 33 + *letter;
    uint32_t bucket_count = table[0], first_hashed = table[1], filter_words = table[2];
    const uint32_t *buckets = (const uint32_t *)((const ElfW(Addr) *)(table + 4) + filter_words);
    const uint32_t *chain = buckets + bucket_count;
    for (uint32_t i = buckets[hash % bucket_count]; i && i >= first_hashed; i++) {
        bool superseded = versions && versions[i] & 0x8000;
        if (symbols[i].st_shndx != SHN_UNDEF && !superseded &&
            strcmp(names + symbols[i].st_name, search->name) == 0) {
            search->found = (void *)(object->dlpi_addr + symbols[i].st_value);
            return 1;
        }
        if (chain[i - first_hashed] & 1) break;
    }
    return 0;
}

void *loader_find(const char *name) {
    struct search search = {.name = name};
    dl_iterate_phdr(search_object, &search);
    /* musl lists itself before the preloaded libraries in some versions. */
    if (!search.found) dl_iterate_phdr(search_object, &search);
    return search.found;
}

static int note_own_path(struct dl_phdr_info *object, size_t size, void *path) {
    (void)size;
    *(const char **)path = object->dlpi_name;
    return is_guard(object);
}

const char *loader_own_path(void) {
    static const char *_Atomic known;
    if (!known) {
        const char *path = "";
        dl_iterate_phdr(note_own_path, &path);
        known = path;
    }
    return known;
}

int loader_open(const char *name, int flags) {
    const char *own = loader_own_path(), *slash = strrchr(own, '/');
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s%s", slash ? (int)(slash + 1 - own) : 0, own, name);
    return open(path, flags | O_CLOEXEC);
}
