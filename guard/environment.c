/* Keeps a tenant's processes guarded and on their GPUs when they clear their environment. */
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon.h"
#include "loader.h"
#include "tenant.h"

#define PRELOAD "LD_PRELOAD="

static size_t read_text(const char *name, char *text, size_t capacity) {
    int fd = loader_open(name, O_RDONLY);
    ssize_t length = fd < 0 ? 0 : read(fd, text, capacity - 1);
    if (fd >= 0) close(fd);
    if (length < 0) length = 0;
    text[length] = '\0';
    return (size_t)length;
}

/* The driver reads its variables here. A tenant may narrow its GPUs, but not leave MPS. */
CUresult cuInit(unsigned flags) {
    static _Atomic bool restored;
    if (!restored) {
        char text[8192], *rest;
        read_text("environ", text, sizeof text);
        for (char *key = strtok_r(text, "\n", &rest); key; key = strtok_r(NULL, "\n", &rest)) {
            char *value = strchr(key, '=');
            if (!value) continue;
            *value++ = '\0';
            const char *current = getenv(key);
            if (!current || (strncmp(key, "CUDA_MPS_", 9) == 0 && strcmp(current, value) != 0))
                setenv(key, value, 1);
        }
        if (needs_mps()) daemon_await_mps();
        restored = true;
    }
    return cuda()->cuInit(flags);
}

/* A container has /etc/ld.so.preload. `sublet exec` has only LD_PRELOAD, so it is handed down. */
static bool hands_down_preload;

static const char *preload_in(char *const environment[], size_t *count) {
    const char *preload = "";
    for (*count = 0; environment && environment[*count]; ++*count)
        if (strncmp(environment[*count], PRELOAD, strlen(PRELOAD)) == 0)
            preload = environment[*count] + strlen(PRELOAD);
    return preload;
}

static char **add_preload(char *const environment[], const char *theirs, char **copy, char *entry) {
    size_t length = (size_t)(stpcpy(entry, PRELOAD) - entry);
    length += read_text("preload", entry + length, PATH_MAX);
    if (*theirs) sprintf(entry + length, " %s", theirs);
    size_t count = 0;
    for (; environment && *environment; environment++)
        if (strncmp(*environment, PRELOAD, strlen(PRELOAD)) != 0) copy[count++] = *environment;
    copy[count++] = entry;
    copy[count] = NULL;
    return copy;
}

/* On the stack, because the caller may be the child of a vfork. */
#define GUARDED(environment)                                                                       \
    ({                                                                                             \
        size_t count;                                                                              \
        const char *theirs = preload_in(environment, &count);                                      \
        !hands_down_preload || strstr(theirs, "/libsublet.so")                                     \
            ? environment                                                                          \
            : add_preload(environment, theirs, alloca((count + 2) * sizeof(char *)),               \
                          alloca(sizeof PRELOAD + PATH_MAX + strlen(theirs) + 1));                 \
    })

/* Found before any fork: in the child of a threaded program the loader's lock may be stuck. */
static __typeof__(&execve) real_execve, real_execvpe;
static __typeof__(&fexecve) real_fexecve;
static __typeof__(&posix_spawn) real_spawn, real_spawnp;

__attribute__((constructor)) static void prepare_for_exec(void) {
    const char *preload = getenv("LD_PRELOAD");
    hands_down_preload = preload && strstr(preload, loader_own_path());
    real_execve = loader_find("execve");
    real_execvpe = loader_find("execvpe");
    real_fexecve = loader_find("fexecve");
    real_spawn = loader_find("posix_spawn");
    real_spawnp = loader_find("posix_spawnp");
}

EXPORT int execve(const char *path, char *const arguments[], char *const environment[]) {
    if (!real_execve) prepare_for_exec(); /* another library's constructor got here first */
    return real_execve(path, arguments, GUARDED(environment));
}

EXPORT int execvpe(const char *file, char *const arguments[], char *const environment[]) {
    if (!real_execvpe) prepare_for_exec();
    return real_execvpe(file, arguments, GUARDED(environment));
}

EXPORT int fexecve(int fd, char *const arguments[], char *const environment[]) {
    if (!real_fexecve) prepare_for_exec();
    return real_fexecve(fd, arguments, GUARDED(environment));
}

EXPORT int execv(const char *path, char *const arguments[]) {
    return execve(path, arguments, environ);
}

EXPORT int execvp(const char *file, char *const arguments[]) {
    return execvpe(file, arguments, environ);
}

#define EXEC_WITH_LIST(name, exec, environment)                                                    \
    EXPORT int name(const char *path, const char *first, ...) {                                    \
        va_list rest;                                                                              \
        size_t count = 1;                                                                          \
        va_start(rest, first);                                                                     \
        while (va_arg(rest, char *)) count++;                                                      \
        va_end(rest);                                                                              \
        char *arguments[count + 1];                                                                \
        arguments[0] = (char *)first;                                                              \
        va_start(rest, first);                                                                     \
        for (size_t i = 1; i <= count; i++) arguments[i] = va_arg(rest, char *);                   \
        int result = exec(path, arguments, environment);                                           \
        va_end(rest);                                                                              \
        return result;                                                                             \
    }
EXEC_WITH_LIST(execl, execve, environ)
EXEC_WITH_LIST(execlp, execvpe, environ)
EXEC_WITH_LIST(execle, execve, va_arg(rest, char **))

EXPORT int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                       const posix_spawnattr_t *attributes, char *const arguments[],
                       char *const environment[]) {
    if (!real_spawn) prepare_for_exec();
    return real_spawn(pid, path, actions, attributes, arguments, GUARDED(environment));
}

EXPORT int posix_spawnp(pid_t *pid, const char *file, const posix_spawn_file_actions_t *actions,
                        const posix_spawnattr_t *attributes, char *const arguments[],
                        char *const environment[]) {
    if (!real_spawnp) prepare_for_exec();
    return real_spawnp(pid, file, actions, attributes, arguments, GUARDED(environment));
}

/* libc starts a shell by calls that cannot be hooked, so the variable itself is put back. */
static void restore_preload(void) {
    char *const *environment = environ, *const *guarded = GUARDED(environment);
    size_t count;
    if (guarded != environment) setenv("LD_PRELOAD", preload_in(guarded, &count), 1);
}

EXPORT int system(const char *command) {
    restore_preload();
    return ORIGINAL(system)(command);
}

EXPORT FILE *popen(const char *command, const char *mode) {
    restore_preload();
    return ORIGINAL(popen)(command, mode);
}
