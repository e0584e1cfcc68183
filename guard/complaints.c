#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "driver.h"
#include "support.h"

static bool is_noted;
static struct stat at_start;

__attribute__((constructor)) static void note_standard_error(void) {
    if (!is_noted) fstat(STDERR_FILENO, &at_start);
    is_noted = true;
}

/* A program that closes descriptor 2 gives the number to the next file that it opens. A pipe or a
 * terminal that children would inherit was put there on purpose, as a notebook's kernel does. */
static bool has_standard_error(void) {
    struct stat now;
    note_standard_error();
    if (fstat(STDERR_FILENO, &now) != 0) return false;
    if (now.st_dev == at_start.st_dev && now.st_ino == at_start.st_ino) return true;
    return (S_ISFIFO(now.st_mode) || isatty(STDERR_FILENO)) &&
           !(fcntl(STDERR_FILENO, F_GETFD) & FD_CLOEXEC);
}

void complain(const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (has_standard_error()) dprintf(STDERR_FILENO, "sublet: %s\n", text);
}

/* At exit the driver has freed everything itself, and in a failed context every step fails. */
bool checked(int result, const char *step) {
    enum { MOST_COMPLAINTS = 4 };
    static _Atomic int64_t failures;
    if (result && result != CUDA_ERROR_DEINITIALIZED && failures++ < MOST_COMPLAINTS)
        complain("the driver could not %s: CUDA error %d", step, result);
    return !result;
}
