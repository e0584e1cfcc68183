#include "loading/search_path.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "loading/loader.h"

static struct link_map *object_at(const void *address) {
    Dl_info found;
    void *object = NULL;
    return NEXT(dladdr1)(address, &found, &object, RTLD_DL_LINKMAP) ? object : NULL;
}

/* The loader knows the program's own origin only once it has had a use for it. */
static bool origin_of(struct link_map *object, char origin[static PATH_MAX]) {
    if (*object->l_name) return NEXT(dlinfo)(object, RTLD_DI_ORIGIN, origin) == 0;
    ssize_t length = readlink("/proc/thread-self/exe", origin, PATH_MAX - 1);
    if (length < 0) return false;
    origin[length] = '\0';
    char *slash = strrchr(origin, '/');
    if (slash) *slash = '\0';
    return slash;
}

static bool fill_in_origin(struct link_map *caller, const char *file, char found[static PATH_MAX]) {
    char origin[PATH_MAX];
    const char *word = strstr(file, "${ORIGIN}") ? "${ORIGIN}" : "$ORIGIN";
    const char *at = strstr(file, word);
    return at && origin_of(caller, origin) &&
           snprintf(found, PATH_MAX, "%.*s%s%s", (int)(at - file), file, origin,
                    at + strlen(word)) < PATH_MAX;
}

static Dl_serinfo *folders_of(struct link_map *object) {
    Dl_serinfo size;
    if (NEXT(dlinfo)(object, RTLD_DI_SERINFOSIZE, &size) != 0) return NULL;
    Dl_serinfo *folders = malloc(max((int64_t)size.dls_size, sizeof size));
    if (!folders) return NULL;
    *folders = size;
    if (NEXT(dlinfo)(object, RTLD_DI_SERINFO, folders) != 0) folders->dls_cnt = 0;
    return folders;
}

static const char *folder(const Dl_serinfo *folders, unsigned index) {
    const Dl_serpath *first = folders->dls_serpath;
    return first[index].dls_name;
}

/* The folders at the end are anybody's, and are left to the loader, which asks its cache first. */
static unsigned count_own(const Dl_serinfo *callers, const Dl_serinfo *common) {
    unsigned own = callers->dls_cnt, rest = common->dls_cnt;
    while (own && rest && strcmp(folder(callers, own - 1), folder(common, rest - 1)) == 0) {
        own--;
        rest--;
    }
    return own;
}

static bool find_in_folders(struct link_map *caller, const char *file,
                            char found[static PATH_MAX]) {
    Dl_serinfo *callers = folders_of(caller), *common = folders_of(object_at(object_at));
    bool is_found = false;
    for (unsigned i = 0; callers && common && i < count_own(callers, common) && !is_found; i++)
        is_found = snprintf(found, PATH_MAX, "%s/%s", folder(callers, i), file) < PATH_MAX &&
                   access(found, R_OK) == 0;
    free(callers);
    free(common);
    return is_found;
}

const char *search_path_of(const void *caller, const char *file, char found[static PATH_MAX]) {
    struct link_map *object = object_at(caller);
    if (!object) return file;
    bool is_found = strchr(file, '/') ? fill_in_origin(object, file, found)
                                      : find_in_folders(object, file, found);
    return is_found ? found : file;
}
