/* What the guard needs from the dynamic loader, without linking to libdl: minimal images lack it,
 * and a preloaded library with a missing dependency would stop every program in them. */
#pragma once

/* The first definition of a function in any loaded object but the guard, or NULL. */
void *loader_find(const char *name);

/* The same, remembered at each place of use. */
#define ORIGINAL(name)                                                                             \
    ({                                                                                             \
        static void *_Atomic found;                                                                \
        if (!found) found = loader_find(#name);                                                    \
        (__typeof__(&name))(void *)found;                                                          \
    })

/* The path that the guard was loaded by. The tenant's files lie beside it. */
const char *loader_own_path(void);

/* Opens one of the tenant's files; "." is the folder. */
int loader_open(const char *name, int flags);

/* pthread_atfork would link libpthread. musl lacks this function, and cannot run CUDA either. */
__attribute__((weak)) int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *);
#define IN_FORKED_CHILD(handler)                                                                   \
    __attribute__((constructor)) static void prepare_for_fork(void) {                              \
        if (__register_atfork) __register_atfork(NULL, NULL, handler, NULL);                       \
    }
