#include "loading/redirection.h"

#include <fcntl.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

static uintptr_t page_of(uintptr_t address) { return address & -getauxval(AT_PAGESZ); }

static int protection_of(const struct object *object, uintptr_t address) {
    int protection = 0;
    bool is_relro = false;
    for (int i = 0; i < object->segment_count; i++) {
        const ElfW(Phdr) *segment = &object->segments[i];
        uintptr_t start = object->base + segment->p_vaddr, end = start + segment->p_memsz;
        if (segment->p_type == PT_GNU_RELRO && address >= page_of(start) && address < page_of(end))
            is_relro = true;
        if (segment->p_type == PT_LOAD && address >= start && address < end)
            protection = PROT_READ | (segment->p_flags & PF_W ? PROT_WRITE : 0) |
                         (segment->p_flags & PF_X ? PROT_EXEC : 0);
    }
    return is_relro ? PROT_READ : protection;
}

/* Other threads may be reading, so each word is stored whole. */
static void store_words(uintptr_t *to, const uintptr_t *from, size_t size) {
    for (size_t i = 0; i < size / sizeof *to; i++)
        if (to[i] != from[i]) __atomic_store_n(&to[i], from[i], __ATOMIC_RELEASE);
}

/* For policies that forbid a page to be writable and executable, as an older NVML's would be. */
static bool write_as_debugger(uintptr_t address, const void *from, size_t size) {
    int memory = open("/proc/thread-self/mem", O_WRONLY | O_CLOEXEC);
    if (memory < 0) return false;
    bool written = pwrite(memory, from, size, (off_t)address) == (ssize_t)size;
    close(memory);
    return written;
}

static bool overwrite(const struct object *object, void *to, const void *from, size_t size) {
    uintptr_t address = (uintptr_t)to;
    int protection = protection_of(object, address);
    bool is_protected = !(protection & PROT_WRITE);
    void *pages = (void *)page_of(address);
    size_t length = address + size - (uintptr_t)pages;
    /* NOLINTNEXTLINE(clang-analyzer-security.MmapWriteExec): other threads may run that page */
    if (is_protected && mprotect(pages, length, protection | PROT_WRITE) != 0)
        return write_as_debugger(address, from, size);
    store_words(to, from, size);
    return !is_protected || mprotect(pages, length, protection) == 0;
}

bool redirect_symbols(const struct object *object, const symbol *edited, size_t count) {
    return overwrite(object, object_symbols(object).entries, edited, count * sizeof *edited);
}

bool redirect_name(const struct object *object, const char *name, const void *function) {
    struct symbols symbols = object_symbols(object);
    const symbol *found = symbols_find(&symbols, name);
    uintptr_t value = found ? found->st_value : 0;
    for (size_t i = found ? symbols_count(&symbols) : 0; i--;) {
        symbol entry = symbols.entries[i];
        if (entry.st_value != value || strcmp(symbols.names + entry.st_name, name) != 0) continue;
        point_symbol(object, &entry, function);
        if (!overwrite(object, &symbols.entries[i], &entry, sizeof entry)) return false;
    }
    return true;
}

static bool binds_address(const ElfW(Rela) * relocation) {
    uint32_t type = ELF64_R_TYPE(relocation->r_info);
#ifdef __x86_64__
    return type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT || type == R_X86_64_64;
#else
    return type == R_AARCH64_JUMP_SLOT || type == R_AARCH64_GLOB_DAT || type == R_AARCH64_ABS64;
#endif
}

struct provider {
    const struct object *object;
    struct symbols symbols;
    uintptr_t start, size; /* of all its segments */
};

static bool rebind_table(const struct object *user, const ElfW(Rela) * table, size_t first,
                         size_t size, const struct provider *provider) {
    struct symbols own = object_symbols(user);
    for (size_t i = first; own.entries && table && i < size / sizeof *table; i++) {
        if (!binds_address(&table[i])) continue;
        void *slot = (void *)(user->base + table[i].r_offset);
        uintptr_t bound;
        memcpy(&bound, slot, sizeof bound);
        if (bound - provider->start >= provider->size) continue;
        const char *name = own.names + own.entries[ELF64_R_SYM(table[i].r_info)].st_name;
        void *now = object_address(provider->object, symbols_find(&provider->symbols, name));
        if (now && (uintptr_t)now - provider->start >= provider->size &&
            !overwrite(user, slot, (void *)&now, sizeof now))
            return false;
    }
    return true;
}

static struct provider as_provider(const struct object *object) {
    uintptr_t start = UINTPTR_MAX, end = 0;
    for (int i = 0; i < object->segment_count; i++) {
        const ElfW(Phdr) *segment = &object->segments[i];
        if (segment->p_type != PT_LOAD) continue;
        if (segment->p_vaddr < start) start = segment->p_vaddr;
        if (segment->p_vaddr + segment->p_memsz > end) end = segment->p_vaddr + segment->p_memsz;
    }
    return (struct provider){object, object_symbols(object), object->base + start, end - start};
}

bool rebind(const struct object *users, size_t count, const struct object *provider) {
    struct provider known = as_provider(provider);
    for (const struct object *user = users; user < users + count; user++) {
        size_t nameless = object_number(user, DT_RELACOUNT); /* they come first */
        if (!rebind_table(user, object_table(user, DT_RELA), nameless,
                          object_number(user, DT_RELASZ), &known) ||
            !rebind_table(user, object_table(user, DT_JMPREL), 0, object_number(user, DT_PLTRELSZ),
                          &known))
            return false;
    }
    return true;
}
