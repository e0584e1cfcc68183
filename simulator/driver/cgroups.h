/* The per-cgroup memory limits of driver 615, as the memory calls of both libraries see them. */
#pragma once

#include "ledger.h"

#define CGROUP_MOUNT "/sys/fs/cgroup"
#define UNLIMITED UINT64_MAX

#define EACH_CGROUP(c) \
    for (struct cgroup *c = ledger->cgroups; c < ledger->cgroups + ledger->cgroup_count; c++)

/* A path is a place in the v2 tree, as /proc/self/cgroup gives it. A directory is absolute. */
void read_own_cgroup(char path[PATH_SIZE]);
const char *path_of(const char *directory);
bool covers(const char *ancestor, const char *path);

/* The closest cgroup at or above `path` that has a limit, or NULL. */
struct cgroup *nearest_limit(const char *path, int gpu);
uint64_t charged_to(const char *path, int gpu);

/* The card as it looks from inside a cgroup. */
struct view {
    bool is_limited;
    uint64_t total, used;
};
struct view view_from(const char *path, int gpu);

static inline uint64_t free_in(struct view view, int gpu) {
    return smaller(excess(view.total, view.used), free_on(gpu));
}
