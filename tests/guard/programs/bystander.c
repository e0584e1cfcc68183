/* Uses what the guard hooks in libc, and never CUDA. Then describes itself. */
#include <dirent.h>
#include <dlfcn.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void look_up(void *handle, const char *name) {
    void *found = dlsym(handle, name);
    const char *error = dlerror();
    printf("%s: %s, %s\n", name, found ? "found" : "missing", error ? "an error" : "no error");
}

static void print_lines(const char *path, const char *word) {
    FILE *file = fopen(path, "r");
    for (char line[4096]; fgets(line, sizeof line, file);)
        if (strstr(line, word)) fputs(line, stdout);
    fclose(file);
}

static int exit_status(void) {
    int status;
    wait(&status);
    return WEXITSTATUS(status);
}

int main(int count, char **arguments) {
    if (count > 2) print_lines("/proc/self/maps", ".so");
    if (count > 1) return atoi(arguments[1]);
    const char *names[] = {"puts", "absent", "cuInit", "nvmlDeviceGetMemoryInfo"};
    for (int i = 0; i < 4; i++) look_up(RTLD_DEFAULT, names[i]);
    look_up(dlopen(NULL, RTLD_NOW), "cuInit");
    look_up(RTLD_NEXT, "puts");

    pid_t child;
    posix_spawn(&child, arguments[0], NULL, NULL, (char *[]){"child", "3", NULL}, environ);
    printf("spawned: %d\n", exit_status());
    if (!fork()) _exit(execl(arguments[0], "child", "4", NULL));
    printf("forked: %d\n", exit_status());

    const char *words[] = {"Threads", "SigBlk", "SigIgn", "SigCgt"};
    for (int i = 0; i < 4; i++) print_lines("/proc/self/status", words[i]);
    print_lines("/proc/self/maps", "-s "); /* shared pages */
    DIR *descriptors = opendir("/proc/self/fd");
    for (struct dirent *entry; (entry = readdir(descriptors));) puts(entry->d_name);
}
