/* Opens LIBRARY in the way that HOW names, and calls its try_the_cap. With -DNESTED this is itself
 * such a library, which does that as the variables INNER_HOW and INNER say. */
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int hosts_own_symbol;

static void *open_by(const char *how, const char *library) {
    int flags = strstr(how, "lazy") ? RTLD_LAZY : RTLD_NOW;
    __typeof__(&dlmopen) opener = dlmopen;
    if (strstr(how, "libc")) opener = dlsym(dlopen("libdl.so.2", RTLD_NOW), "dlmopen");
    if (strstr(how, "deep")) flags |= RTLD_DEEPBIND;
    if (strstr(how, "base")) return opener(LM_ID_BASE, library, flags);
    return strstr(how, "namespace") ? opener(LM_ID_NEWLM, library, flags) : dlopen(library, flags);
}

static void use(const char *how, const char *library) {
    for (int rounds = strstr(how, "often") ? 40 : 1; rounds--;) {
        void *handle = open_by(how, library);
        struct link_map *object;
        if (!handle) {
            puts(dlerror());
            break;
        }
        if (strstr(how, "named") && !dlinfo(handle, RTLD_DI_LINKMAP, &object)) puts(object->l_name);
        fflush(stdout); /* each namespace has its own buffer */
        if (!rounds && !strstr(how, "unused")) ((void (*)(void))dlsym(handle, "try_the_cap"))();
        if (rounds) dlclose(handle);
    }
    fflush(stdout);
}

#ifdef NESTED
void try_the_cap(void) { use(getenv("INNER_HOW"), getenv("INNER")); }
#else
int main(int count, char **arguments) {
    for (int i = 1; i < count; i += 2) use(arguments[i], arguments[i + 1]);
}
#endif
