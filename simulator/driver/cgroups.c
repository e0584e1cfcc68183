#include "cgroups.h"

#include <stdio.h>
#include <string.h>

void read_own_cgroup(char path[PATH_SIZE]) {
    char line[PATH_SIZE];
    *path = 0;
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file) return;
    while (fgets(line, sizeof line, file))
        if (!strncmp(line, "0::", 3)) {
            line[strcspn(line, "\n")] = 0;
            strcpy(path, line + 3);
        }
    fclose(file);
}

bool covers(const char *ancestor, const char *path) {
    size_t length = strlen(ancestor);
    return !strncmp(ancestor, path, length) && (path[length] == '/' || !path[length]);
}

/* The real driver needs a pure v2 machine. This one takes a hybrid too, to be testable there. */
const char *path_of(const char *directory) {
    const char *hybrid = CGROUP_MOUNT "/unified";
    return directory + strlen(covers(hybrid, directory) ? hybrid : CGROUP_MOUNT);
}

static bool limits(const struct cgroup *cgroup, const char *path, int gpu) {
    return cgroup->gpus[gpu].is_set && !cgroup->removed && covers(path_of(cgroup->directory), path);
}

struct cgroup *nearest_limit(const char *path, int gpu) {
    struct cgroup *nearest = NULL;
    EACH_CGROUP(cgroup) {
        if (!limits(cgroup, path, gpu)) continue;
        if (!nearest || covers(nearest->directory, cgroup->directory)) nearest = cgroup;
    }
    return nearest;
}

uint64_t charged_to(const char *path, int gpu) {
    uint64_t sum = 0;
    EACH_PROCESS(process) {
        if (!process->gpus[gpu].used || !covers(path, process->cgroup)) continue;
        /* On misc, limits do not nest: only the nearest one is charged. */
        struct cgroup *nearest = nearest_limit(process->cgroup, gpu);
        if (ledger->backend == MISC && (!nearest || strcmp(path_of(nearest->directory), path)))
            continue;
        sum += excess(held_by(process, gpu), process->gpus[gpu].uncharged);
    }
    return sum;
}

struct view view_from(const char *path, int gpu) {
    struct view tightest = {.total = capacity()};
    struct cgroup *nearest = nearest_limit(path, gpu);
    EACH_CGROUP(cgroup) {
        if (ledger->backend == MISC ? cgroup != nearest : !limits(cgroup, path, gpu)) continue;
        uint64_t hard = cgroup->gpus[gpu].hard;
        if (hard == UNLIMITED) continue;
        uint64_t used = charged_to(path_of(cgroup->directory), gpu);
        if (!tightest.is_limited || excess(hard, used) < excess(tightest.total, tightest.used))
            tightest = (struct view){true, hard, used};
    }
    return tightest;
}
