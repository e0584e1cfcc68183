#include "moving/devices.h"

#include <dirent.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

/* RDMA, Slingshot, GDRCopy and GPUDirect Storage. A number may follow. */
static const char *const names[] = {"uverbs", "cxi", "gdrdrv", "nvidia-fs"};

static bool is_such_a_device(const char *path) {
    const char *name = strrchr(path, '/');
    for (size_t i = 0; name && i < sizeof names / sizeof *names; i++) {
        size_t length = strlen(names[i]);
        if (strncmp(name + 1, names[i], length) != 0) continue;
        const char *number = name + 1 + length;
        if (strspn(number, "0123456789") == strlen(number)) return true;
    }
    return false;
}

bool uses_direct_access(void) {
    DIR *folder = opendir("/proc/thread-self/fd");
    int number = folder ? dirfd(folder) : -1;
    if (number < 0) return access("/dev/infiniband", F_OK) == 0;
    bool is_found = false;
    for (struct dirent *entry; !is_found && (entry = readdir(folder));) {
        char path[PATH_MAX] = "";
        is_found =
            readlinkat(number, entry->d_name, path, sizeof path - 1) > 0 && is_such_a_device(path);
    }
    closedir(folder);
    return is_found;
}
