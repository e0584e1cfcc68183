/* Opens a driver in a namespace of its own, and says which file its cuMemAlloc leads to. */
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **arguments) {
    Dl_info found;
    void *driver = dlmopen(LM_ID_NEWLM, arguments[count - 1], RTLD_NOW);
    return !driver || !dladdr(dlsym(driver, "cuMemAlloc_v2"), &found) || puts(found.dli_fname) < 0;
}
