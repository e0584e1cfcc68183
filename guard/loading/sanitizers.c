/* AddressSanitizer's shared runtime ends a program in which it is not the first library, lest
 * another's malloc hide its own. The guard has no malloc, and passes every call on.
 * These run while the sanitizer starts, when most of libc must not be called. */
#include <limits.h>
#include <link.h>

#include "support.h"

WEAK void __asan_init(void);
#pragma weak _r_debug

EXPORT const char *__asan_default_options(void);
EXPORT const char *__lsan_default_options(void);

static bool check_is_off;
static struct link_map *renamed;
static char *true_name;

const char *__asan_default_options(void) {
    check_is_off = true;
    return "verify_asan_link_order=0";
}

/* A program's own options hide those above. This is asked next, and the check goes by the name
 * of the first library, so the guard's has the runtime's appended until the check is over. */
const char *__lsan_default_options(void) {
    static char name[PATH_MAX + sizeof " libasan.so"];
    if (check_is_off || !__asan_init || !&_r_debug || renamed) return "";
    struct link_map *own = _r_debug.r_map;
    while (own && own->l_ld != _DYNAMIC) own = own->l_next;
    if (!own) return "";
    size_t length = 0;
    for (const char *from = own->l_name; *from && length < PATH_MAX;) name[length++] = *from++;
    for (const char *from = " libasan.so"; *from;) name[length++] = *from++;
    renamed = own;
    true_name = own->l_name;
    own->l_name = name;
    return "";
}

__attribute__((constructor(101))) static void take_name_back(void) {
    if (renamed) renamed->l_name = true_name;
}
