/* Clears its environment, and runs PROGRAM with one ARGUMENT by the function named HOW. */
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* Newer than the glibc that this is built for. */
__attribute__((weak)) int execveat(int, const char *, char *const[], char *const[], int);

#define BY(function, ...) if (!strcmp(how, #function)) function(__VA_ARGS__)

int main(int count, char **arguments) {
    char *how = arguments[1], **command = arguments + 2, *nothing[] = {NULL}, line[4096];
    snprintf(line, sizeof line, "%s %s", command[0], command[1]);
    clearenv();
    pid_t child;
    BY(execve, command[0], command, nothing);
    BY(execvpe, command[0], command, nothing);
    BY(execv, command[0], command);
    BY(execvp, command[0], command);
    BY(execl, command[0], command[0], command[1], NULL);
    BY(execlp, command[0], command[0], command[1], NULL);
    BY(execle, command[0], command[0], command[1], NULL, nothing);
    BY(fexecve, open(command[0], O_RDONLY), command, nothing);
    BY(execveat, AT_FDCWD, command[0], command, nothing, 0);
    BY(posix_spawn, &child, command[0], NULL, NULL, command, nothing);
    BY(posix_spawnp, &child, command[0], NULL, NULL, command, nothing);
    BY(system, line);
    BY(popen, line, "w");
    wait(NULL);
}
