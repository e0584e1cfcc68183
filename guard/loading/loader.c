#include "loading/loader.h"

static bool is_guard(const struct object *object) { return object_holds(object, is_guard); }

struct search {
    const char *name;
    bool skips_guard, is_skipping;
    struct object definer;
};

static int search_object(struct dl_phdr_info *info, size_t size, void *data) {
    (void)size;
    struct search *search = data;
    search->definer = object_from(info);
    if (search->skips_guard && is_guard(&search->definer)) search->is_skipping = false;
    else if (!search->is_skipping) return object_function(&search->definer, search->name) != NULL;
    return 0;
}

bool loader_definer(const char *name, struct object *definer) {
    struct search search = {.name = name};
    bool found = dl_iterate_phdr(search_object, &search);
    *definer = search.definer;
    return found;
}

void *loader_first(const char *name) {
    struct object definer;
    return loader_definer(name, &definer) ? object_function(&definer, name) : NULL;
}

/* An earlier object may itself interpose, and would call the guard again. But some versions of
 * musl list themselves before the preloaded libraries, so a second pass leaves out only the guard.
 */
void *loader_next(const char *name) {
    struct search search = {.name = name, .skips_guard = true, .is_skipping = true};
    for (int pass = 0; pass < 2; pass++)
        if (dl_iterate_phdr(search_object, &search)) return object_function(&search.definer, name);
    return NULL;
}

static int note_own_path(struct dl_phdr_info *info, size_t size, void *path) {
    (void)size;
    struct object object = object_from(info);
    *(const char **)path = object.path;
    return is_guard(&object);
}

const char *loader_own_path(void) {
    const char *path = "";
    dl_iterate_phdr(note_own_path, (void *)&path);
    return path;
}
