/* A new namespace of dlmopen gets no preloaded library, so the guard brings a copy of itself. */
#include "loading/namespaces.h"

#include <dlfcn.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "loading/drivers.h"
#include "loading/head.h"
#include "loading/loader.h"
#include "loading/redirection.h"
#include "loading/search_path.h"

typedef void *opener(Lmid_t namespace, const char *file, int flags);

static opener *_Atomic libcs_dlmopen; /* once it is redirected */

static void *open_beside(void *first, const char *file, int flags, opener *next) {
    Lmid_t namespace;
    if (NEXT(dlinfo)(first, RTLD_DI_LMID, &namespace) != 0) return NULL;
    return next(namespace, file, flags);
}

static void *open_namespace(const char *file, int flags, const void *caller, opener *next) {
    char found[PATH_MAX], head_path[PATH_MAX];
    file = search_path_of(caller, file, found);
    opener *open_new = libcs_dlmopen ? libcs_dlmopen : next;
    int head_file = head_write(file, head_path);
    if (head_file < 0) { /* without /proc: capped, but the library's symbols are not global */
        void *guard = open_new(LM_ID_NEWLM, loader_own_path(), RTLD_NOW);
        return guard ? open_beside(guard, file, flags, next) : NULL;
    }
    void *head = open_new(LM_ID_NEWLM, head_path, flags);
    close(head_file);
    void *library = head ? open_beside(head, file, flags, next) : NULL;
    if (!library) return NULL;
    /* The library is bound to the guard and the guard to the head, so all three go together. */
    const struct handover *handover = NEXT(dlsym)(head, HANDOVER_NAME);
    if (handover && handover->is_called) NEXT(dlclose)(head);
    return library;
}

/* The loader finds files by who calls it, which only a tail call preserves. */
#define OPEN_BY(next)                                                                              \
    if (namespace == LM_ID_NEWLM && file && *file && !(flags & RTLD_NOLOAD))                       \
        return open_namespace(file, flags, __builtin_return_address(0), next);                     \
    __attribute__((musttail)) return (next)(namespace, file, flags)

EXPORT void *dlmopen(Lmid_t namespace, const char *file, int flags) { OPEN_BY(NEXT(dlmopen)); }

static void *in_place_of_libcs(Lmid_t namespace, const char *file, int flags) {
    OPEN_BY((opener *)libcs_dlmopen);
}

void namespaces_redirect_libc(const struct arrival *arrival) {
    struct object libc; /* or libdl, before glibc 2.34. Nobody interposes on this function. */
    if (libcs_dlmopen || !loader_definer("dlinfo", &libc)) return;
    libcs_dlmopen = (opener *)object_function(&libc, "dlmopen");
    if (libcs_dlmopen && redirect_name(&libc, "dlmopen", in_place_of_libcs))
        rebind(arrival->objects, arrival->count, &libc);
}
