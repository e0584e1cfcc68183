#include "loading/environment.h"

#include <stdlib.h>
#include <string.h>

#include "accounting/daemon.h"
#include "accounting/folder.h"
#include "accounting/tenant.h"
#include "loading/drivers.h"

/* A tenant may narrow its GPUs, but not leave MPS. */
void environment_restore(void) {
    static _Atomic bool restored;
    if (restored) return;
    char text[8192], *rest;
    folder_read("environ", text, sizeof text);
    for (char *key = strtok_r(text, "\n", &rest); key; key = strtok_r(NULL, "\n", &rest)) {
        char *value = strchr(key, '=');
        if (!value) continue;
        *value++ = '\0';
        const char *current = getenv(key);
        if (!current || (strncmp(key, "CUDA_MPS_", 9) == 0 && strcmp(current, value) != 0))
            setenv(key, value, 1);
    }
    restored = true;
}

/* The driver reads its variables here. */
CUresult cuInit(unsigned flags) {
    static _Atomic bool has_waited;
    current_driver->restore_environment();
    if (!has_waited && tenant_needs_mps()) daemon_await_mps();
    has_waited = true;
    return real()->cuInit(flags);
}
