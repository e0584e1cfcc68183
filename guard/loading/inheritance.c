/* A container has /etc/ld.so.preload. A tenant of `sublet exec` has only its variables, so they are
 * handed down to a program that is started with a cleared environment. */
#include <alloca.h>
#include <limits.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "accounting/folder.h"
#include "loading/loader.h"

#define PRELOAD "LD_PRELOAD="

static bool hands_down;

struct given {
    size_t count;
    const char *preload;
    bool has_key;
};

static bool sets(const char *variable, const char *name) {
    return strncmp(variable, name, strlen(name)) == 0;
}

static struct given look_through(char *const environment[]) {
    struct given given = {.preload = ""};
    for (; environment && environment[given.count]; given.count++) {
        const char *variable = environment[given.count];
        if (sets(variable, PRELOAD)) given.preload = variable + strlen(PRELOAD);
        if (sets(variable, KEY_VARIABLE "=")) given.has_key = true;
    }
    return given;
}

static bool has_guard(struct given given) { return strstr(given.preload, "/libsublet.so"); }

static bool lacks_something(struct given given) {
    return hands_down && (!has_guard(given) || (!given.has_key && folder_key_variable()));
}

static char **complete(char *const environment[], struct given given, char **copy, char *preload) {
    char *end = stpcpy(preload, PRELOAD);
    if (!has_guard(given)) end += folder_read("preload", end, PATH_MAX);
    if (!has_guard(given) && *given.preload) *end++ = ' ';
    stpcpy(end, given.preload);
    size_t count = 0;
    for (size_t i = 0; i < given.count; i++)
        if (!sets(environment[i], PRELOAD)) copy[count++] = environment[i];
    copy[count++] = preload;
    if (!given.has_key) copy[count++] = folder_key_variable();
    copy[count] = NULL;
    return copy;
}

/* On the stack, because the caller may be the child of a vfork. */
#define GUARDED(environment)                                                                       \
    ({                                                                                             \
        struct given given = look_through(environment);                                            \
        !lacks_something(given)                                                                    \
            ? (environment)                                                                        \
            : complete(environment, given, (char **)alloca((given.count + 3) * sizeof(char *)),    \
                       alloca(sizeof PRELOAD + PATH_MAX + strlen(given.preload) + 1));             \
    })

/* Found before any fork: in the child of a threaded program the loader's lock may be stuck. */
static __typeof__(&execve) real_execve, real_execvpe;
static __typeof__(&fexecve) real_fexecve;
static __typeof__(&posix_spawn) real_spawn, real_spawnp;

__attribute__((constructor)) static void prepare_for_exec(void) {
    const char *preload = getenv("LD_PRELOAD");
    hands_down = preload && strstr(preload, folder_path());
    real_execve = NEXT(execve);
    real_execvpe = NEXT(execvpe);
    real_fexecve = NEXT(fexecve);
    real_spawn = NEXT(posix_spawn);
    real_spawnp = NEXT(posix_spawnp);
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

/* By system call, since glibc has this function only from 2.34. */
EXPORT int execveat(int folder, const char *path, char *const arguments[],
                    char *const environment[], int flags) {
    if (!real_execve) prepare_for_exec();
    return (int)syscall(SYS_execveat, folder, path, arguments, GUARDED(environment), flags);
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

/* libc starts a shell by calls that cannot be hooked, so the variables themselves are put back. */
static void restore_variables(void) {
    char *const *environment = environ, *const *guarded = GUARDED(environment);
    if (guarded == environment) return;
    bool had_key = look_through(environment).has_key;
    setenv("LD_PRELOAD", look_through(guarded).preload, 1);
    if (!had_key && folder_key_variable()) putenv(folder_key_variable());
}

EXPORT int system(const char *command) {
    restore_variables();
    return NEXT(system)(command);
}

EXPORT FILE *popen(const char *command, const char *mode) {
    restore_variables();
    return NEXT(popen)(command, mode);
}
