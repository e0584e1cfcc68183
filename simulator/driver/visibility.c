#include "visibility.h"

#include <limits.h>
#include <mntent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int position_of(const struct gpu_list *list, int gpu) {
    for (int i = 0; i < list->count; i++)
        if (list->gpus[i] == gpu) return i;
    return -1;
}

/* A name is an index or the start of a UUID, perhaps after CDI's `vendor/class=`. */
static int gpu_named(const struct gpu_list *among, const char *name, const char *end) {
    const char *equals = memchr(name, '=', end - name);
    if (equals) name = equals + 1;
    if (name == end) return -1;
    char *rest;
    unsigned long index = strtoul(name, &rest, 10);
    if (rest == end) return index < (unsigned)among->count ? among->gpus[index] : -1;
    for (int i = 0; i < among->count; i++)
        if (!strncmp(ledger->uuids[among->gpus[i]], name, end - name)) return among->gpus[i];
    return -1;
}

/* As in the real driver, the list ends at the first name that is no GPU. */
static struct gpu_list select_gpus(const struct gpu_list *among, const char *names) {
    struct gpu_list chosen = {0};
    while (*names) {
        const char *end = names + strcspn(names, ",");
        int gpu = gpu_named(among, names + strspn(names, " "), end);
        if (gpu < 0) break;
        if (position_of(&chosen, gpu) < 0) chosen.gpus[chosen.count++] = gpu;
        names = *end ? end + 1 : end;
    }
    return chosen;
}

/* A container gets its driver by a mount, and a host has it in an ordinary folder. */
static bool is_in_container(void) {
    char folder[PATH_MAX], line[PATH_MAX];
    FILE *mounts = find_own_folder(folder) ? setmntent("/proc/self/mounts", "re") : NULL;
    if (!mounts) return false;
    bool is_mounted = false;
    for (struct mntent mount; !is_mounted && getmntent_r(mounts, &mount, line, sizeof line);)
        is_mounted = !strcmp(mount.mnt_dir, folder);
    endmntent(mounts);
    return is_mounted;
}

struct gpu_list gpus_present(void) {
    struct gpu_list all = {.count = ledger->gpu_count}, visible = {0};
    for (int gpu = 0; gpu < all.count; gpu++) all.gpus[gpu] = gpu;
    const char *names = getenv("NVIDIA_VISIBLE_DEVICES");
    /* An empty value and `void` tell the toolkit to keep out. */
    if (!names || !*names || !strcmp(names, "all") || !strcmp(names, "void")) return all;
    if (!is_in_container()) return all;
    struct gpu_list chosen = select_gpus(&all, names);
    for (int gpu = 0; gpu < all.count; gpu++)
        if (position_of(&chosen, gpu) >= 0) visible.gpus[visible.count++] = gpu;
    return visible;
}

struct gpu_list gpus_for_cuda(void) {
    struct gpu_list visible = gpus_present();
    const char *names = getenv("CUDA_VISIBLE_DEVICES");
    return names ? select_gpus(&visible, names) : visible;
}
