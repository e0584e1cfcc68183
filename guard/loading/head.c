#include "loading/head.h"

#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "loading/arrivals.h"
#include "loading/loader.h"

__attribute__((visibility("hidden"))) extern const ElfW(Ehdr) __ehdr_start;

struct head {
    ElfW(Ehdr) header;
    ElfW(Phdr) segments[3];
    ElfW(Dyn) dynamic[8];
    symbol symbols[2];
    struct handover handover;
    uint32_t hash[5];
    char names[];
};

#define AT(field) offsetof(struct head, field)

static struct head describe(size_t library_name, size_t guard_name, size_t names_size) {
    size_t size = AT(names) + names_size;
    struct head head = {
        .header = __ehdr_start,
        .segments = {{.p_type = PT_LOAD,
                      .p_flags = PF_R | PF_W,
                      .p_filesz = size,
                      .p_memsz = size,
                      .p_align = getauxval(AT_PAGESZ)},
                     {.p_type = PT_DYNAMIC,
                      .p_flags = PF_R | PF_W,
                      .p_offset = AT(dynamic),
                      .p_vaddr = AT(dynamic),
                      .p_filesz = sizeof head.dynamic,
                      .p_memsz = sizeof head.dynamic},
                     {.p_type = PT_GNU_STACK, .p_flags = PF_R | PF_W}},
        .dynamic = {{DT_NEEDED, {library_name}},
                    {DT_NEEDED, {guard_name}},
                    {DT_STRTAB, {AT(names)}},
                    {DT_STRSZ, {names_size}},
                    {DT_SYMTAB, {AT(symbols)}},
                    {DT_SYMENT, {sizeof(symbol)}},
                    {DT_HASH, {AT(hash)}}},
        .symbols[1] = {.st_name = 1,
                       .st_info = ELF64_ST_INFO(STB_GLOBAL, STT_OBJECT),
                       .st_shndx = 1,
                       .st_value = AT(handover),
                       .st_size = sizeof head.handover},
        .handover.first_guard = arrivals_first_guard(),
        .hash = {1, 2, 1}, /* one bucket for two symbols, which leads to the second */
    };
    head.header.e_entry = head.header.e_shoff = head.header.e_shnum = head.header.e_shstrndx = 0;
    head.header.e_phoff = AT(segments);
    head.header.e_phnum = sizeof head.segments / sizeof *head.segments;
    return head;
}

static bool append(int file, const void *bytes, size_t size) {
    return write(file, bytes, size) == (ssize_t)size;
}

/* By number, since a debugger reads this path too, and would take "self" for itself. */
static bool path_of(int file, char path[static PATH_MAX]) {
    char thread[64] = "";
    if (readlink("/proc/thread-self", thread, sizeof thread - 1) < 0) return false;
    (void)snprintf(path, PATH_MAX, "/proc/%s/fd/%d", thread, file);
    return access(path, R_OK) == 0;
}

int head_write(const char *library, char path[static PATH_MAX]) {
    enum { CLOSE_ON_EXEC = 1 };
    static const char first_names[] = "\0" HANDOVER_NAME;
    const char *guard = loader_own_path();
    size_t library_size = strlen(library) + 1, guard_size = strlen(guard) + 1;
    struct head head = describe(sizeof first_names, sizeof first_names + library_size,
                                sizeof first_names + library_size + guard_size);
    int file = (int)syscall(SYS_memfd_create, "sublet-namespace", CLOSE_ON_EXEC);
    if (file < 0) return -1;
    if (append(file, &head, AT(names)) && append(file, first_names, sizeof first_names) &&
        append(file, library, library_size) && append(file, guard, guard_size) &&
        path_of(file, path))
        return file;
    close(file);
    return -1;
}
