#include "accounting/folder.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "accounting/descriptors.h"
#include "loading/loader.h"

enum { LONGEST_KEY = 64, LONGEST_NAME = 16 };

static struct {
    char key_variable[sizeof KEY_VARIABLE "=" + LONGEST_KEY];
    char private_path[PATH_MAX], path[PATH_MAX];
} found;

/* At the start, before the program can clear its variables or have threads. */
__attribute__((constructor)) static void find_folder(void) {
    if (*found.path) return;
    const char *own = loader_own_path(), *slash = strrchr(own, '/'), *key = getenv(KEY_VARIABLE);
    size_t length = slash ? slash + 1 - own : 0;
    if (length && length < PATH_MAX - LONGEST_KEY - LONGEST_NAME - 2)
        memcpy(found.path, own, length);
    else memcpy(found.path, "./", sizeof "./");
    char *end = stpcpy(found.private_path, found.path);
    if (!key || !*key || strlen(key) > LONGEST_KEY) return;
    stpcpy(stpcpy(found.key_variable, KEY_VARIABLE "="), key);
    stpcpy(stpcpy(end, key), "/");
}

/* Another library's constructor may come here before the guard's own. */
const char *folder_path(void) {
    find_folder();
    return found.path;
}

char *folder_key_variable(void) {
    find_folder();
    return *found.key_variable ? found.key_variable : NULL;
}

/* A key that is not this tenant's was inherited from another, or from outside a container. */
const char *folder_private_path(void) {
    if (!folder_key_variable() || access(found.private_path, F_OK) != 0) return found.path;
    return found.private_path;
}

static int open_in(const char *folder, const char *name, int flags) {
    char path[PATH_MAX];
    stpcpy(stpcpy(path, folder), name);
    return descriptor_above_standard(open(path, flags | O_CLOEXEC));
}

int folder_open(const char *name, int flags) { return open_in(folder_path(), name, flags); }

int folder_open_private(const char *name, int flags) {
    return open_in(folder_private_path(), name, flags);
}

size_t folder_read(const char *name, char *text, size_t capacity) {
    int file = folder_open(name, O_RDONLY);
    ssize_t length = file < 0 ? 0 : read(file, text, capacity - 1);
    if (file >= 0) close(file);
    if (length < 0) length = 0;
    text[length] = '\0';
    return (size_t)length;
}
