/* Setting and reading a cgroup's memory limits. */
#include <limits.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "../cgroups.h"
#include "nvml.h"

/* The setter's structure ends before `used`. */
struct memory_limits {
    const char *directory;
    uint64_t soft, hard, used;
};

struct target {
    char directory[PATH_MAX];
    uint64_t inode;
};

static nvmlReturn begin_limits_call(nvmlDevice device, const struct memory_limits *limits) {
    TRY(begin_call());
    /* What pynvml makes of the symbol that an older driver lacks. */
    REQUIRE(ledger->backend != NO_LIMITS, FUNCTION_NOT_FOUND);
    TRY(begin_device_call(device));
    REQUIRE(limits && limits->directory, INVALID_ARGUMENT);
    REQUIRE(!ledger->faults.mig[*device], NOT_SUPPORTED);
    return NVML_SUCCESS;
}

static nvmlReturn open_cgroup(const char *directory, struct target *target) {
    struct statfs mount;
    struct stat status;
    REQUIRE(realpath(directory, target->directory), OPERATING_SYSTEM);
    REQUIRE(!statfs(directory, &mount) && !stat(directory, &status), OPERATING_SYSTEM);
    REQUIRE(mount.f_type == CGROUP2_SUPER_MAGIC && S_ISDIR(status.st_mode), OPERATING_SYSTEM);
    REQUIRE(covers(CGROUP_MOUNT, target->directory), INVALID_ARGUMENT);
    REQUIRE(strlen(target->directory) < PATH_SIZE, INVALID_ARGUMENT);
    target->inode = status.st_ino;
    return NVML_SUCCESS;
}

static bool is_vacant(const struct cgroup *cgroup) {
    for (int gpu = 0; gpu < MAX_GPUS; gpu++)
        if (cgroup->gpus[gpu].is_set) return false;
    return true;
}

/* Limits belong to a cgroup and not to its name, so a namesake's entry is retired here. */
static struct cgroup *entry_of(const struct target *target) {
    struct cgroup *found = NULL;
    EACH_CGROUP(cgroup) {
        if (strcmp(cgroup->directory, target->directory)) continue;
        if (cgroup->inode == target->inode) found = cgroup;
        else cgroup->removed = true;
    }
    return found;
}

static struct cgroup *new_entry(const struct target *target) {
    struct cgroup *entry = ledger->cgroups, *end = entry + MAX_CGROUPS;
    while (entry < end && !is_vacant(entry)) entry++;
    if (entry == end) return NULL;
    strcpy(entry->directory, target->directory);
    entry->inode = target->inode;
    entry->removed = false;
    ledger->cgroup_count = larger(ledger->cgroup_count, entry - ledger->cgroups + 1);
    return entry;
}

/*
 * On dmem a cgroup has one soft figure, which includes what its descendants have added. Setting it
 * overwrites what removed ones left there. Returns the part that is the cgroup's own.
 */
static uint64_t own_part(const struct target *target, int gpu, uint64_t soft) {
    for (int removed = 0; removed <= 1; removed++)
        EACH_CGROUP(below) {
            if (!covers(target->directory, below->directory)) continue;
            if (!strcmp(target->directory, below->directory)) continue;
            if ((below->removed || access(below->directory, F_OK)) != removed) continue;
            uint64_t kept = smaller(below->gpus[gpu].soft, soft);
            soft -= kept;
            if (!removed) continue;
            below->gpus[gpu].soft = kept;
            below->gpus[gpu].is_set = kept != 0;
        }
    return soft;
}

static nvmlReturn store(const struct target *target, int gpu, uint64_t soft, uint64_t hard) {
    struct cgroup *entry = entry_of(target);
    const char *path = path_of(target->directory);
    REQUIRE(ledger->backend != MISC || hard >= charged_to(path, gpu), INVALID_ARGUMENT);
    if (!entry) entry = new_entry(target);
    REQUIRE(entry, MEMORY);
    if (ledger->backend == DMEM) soft = own_part(target, gpu, soft);
    entry->gpus[gpu].soft = soft;
    entry->gpus[gpu].hard = hard;
    entry->gpus[gpu].is_set = soft || hard != UNLIMITED;
    return NVML_SUCCESS;
}

static nvmlReturn load(const struct target *target, int gpu, struct memory_limits *out) {
    struct cgroup *entry = entry_of(target);
    const char *path = path_of(target->directory);
    uint64_t soft = 0;
    if (ledger->backend == MISC) {
        REQUIRE(entry = nearest_limit(path, gpu), NOT_SUPPORTED);
        path = path_of(entry->directory);
        soft = entry->gpus[gpu].soft;
    } else {
        /* A soft limit is added to every ancestor's, and removing its cgroup does not undo that. */
        EACH_CGROUP(below)
            if (covers(target->directory, below->directory) &&
                (below == entry || strcmp(below->directory, target->directory)))
                soft += below->gpus[gpu].soft;
    }
    bool is_set = entry && entry->gpus[gpu].is_set;
    REQUIRE(is_set || soft, NOT_FOUND);
    out->soft = soft;
    out->hard = is_set ? entry->gpus[gpu].hard : UNLIMITED;
    out->used = charged_to(path, gpu);
    return NVML_SUCCESS;
}

static thread_lock editing;

static void lock_limits(void) {
    lock_threads(&editing);
    ledger_lock(LIMITS_LOCK);
}

static nvmlReturn unlock_limits(nvmlReturn result) {
    ledger_unlock(LIMITS_LOCK);
    unlock_threads(&editing);
    return result;
}

NVML_API nvmlDeviceSetMemoryLimits_v1(nvmlDevice device, const struct memory_limits *limits) {
    TRY(begin_limits_call(device, limits));
    REQUIRE(geteuid() == 0, NO_PERMISSION);
    REQUIRE(limits->soft <= smaller(limits->hard, ledger->total), INVALID_ARGUMENT);
    REQUIRE(limits->hard <= ledger->total || limits->hard == UNLIMITED, INVALID_ARGUMENT);
    REQUIRE(!ledger->faults.setting_limits_fails, OPERATING_SYSTEM);
    struct target target;
    TRY(open_cgroup(limits->directory, &target));
    bool is_root = !*path_of(target.directory);
    if (is_root) return ledger->backend == MISC ? NVML_INVALID_ARGUMENT : NVML_NOT_FOUND;
    lock_limits();
    return unlock_limits(store(&target, *device, limits->soft, limits->hard));
}

NVML_API nvmlDeviceGetMemoryLimits_v1(nvmlDevice device, struct memory_limits *limits) {
    TRY(begin_limits_call(device, limits));
    struct target target;
    TRY(open_cgroup(limits->directory, &target));
    lock_limits();
    return unlock_limits(load(&target, *device, limits));
}
