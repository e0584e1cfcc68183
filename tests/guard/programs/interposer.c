/* Wraps a function of libc as profilers do. If RTLD_NEXT were taken from the guard's place and
 * not from this library's, the wrapper would find itself. */
#include <dlfcn.h>
#include <stdlib.h>

int atoi(const char *text) {
    int (*next)(const char *) = dlsym(RTLD_NEXT, "atoi");
    return next(text) + 10;
}
