#include "loading/environment.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "accounting/daemon.h"
#include "accounting/folder.h"
#include "accounting/tenant.h"
#include "loading/drivers.h"

#define VISIBLE "CUDA_VISIBLE_DEVICES"

enum { MOST_LISTED = 32, LONGEST_NAME = 48, LONGEST_LIST = MOST_LISTED * LONGEST_NAME };

/* GPUs by NVML's number. */
struct gpus {
    int count;
    long numbers[MOST_LISTED];
    const char *uuids[MOST_LISTED]; /* each ends at a comma, or with the text */
};

static int position_of(const struct gpus *gpus, long number) {
    for (int i = 0; i < gpus->count; i++)
        if (gpus->numbers[i] == number) return i;
    return -1;
}

/* Reads NUMBER or NUMBER=UUID, with commas between. Any other text lists none. */
static struct gpus listed_in(const char *variable) {
    struct gpus gpus = {0};
    const char *text = getenv(variable);
    while (text && *text && gpus.count < MOST_LISTED) {
        char *end;
        long number = strtol(text, &end, 10);
        if (end == text || number < 0 || !strchr(", =", *end)) return (struct gpus){0};
        gpus.numbers[gpus.count] = number;
        gpus.uuids[gpus.count++] = *end == '=' ? end + 1 : end;
        text = strchr(end, ',');
        if (text) text++;
    }
    return gpus;
}

/* The tenant's own GPUs that the program means. If it lists only their numbers, it has read them
 * from the variable. Otherwise it counts from 0, as if the machine had no other GPU. */
static struct gpus meant(void) {
    struct gpus own = listed_in("SUBLET_TENANT_GPUS"), asked = listed_in(VISIBLE), found = {0};
    bool counts = false;
    for (int i = 0; i < asked.count; i++) counts |= position_of(&own, asked.numbers[i]) < 0;
    for (int i = 0; i < asked.count && own.count; i++) {
        long at = counts ? asked.numbers[i] % own.count : position_of(&own, asked.numbers[i]);
        if (at < 0 || position_of(&found, own.numbers[at]) >= 0) continue;
        found.numbers[found.count] = own.numbers[at];
        found.uuids[found.count++] = own.uuids[at];
    }
    return found;
}

static void make_visible(const struct gpus *gpus, bool by_uuid) {
    char list[LONGEST_LIST + 1], *end = list;
    for (int i = 0; i < gpus->count; i++) {
        int length = (int)min((int64_t)strcspn(gpus->uuids[i], ","), LONGEST_NAME - 1);
        end += by_uuid ? snprintf(end, LONGEST_NAME + 1, ",%.*s", length, gpus->uuids[i])
                       : snprintf(end, LONGEST_NAME + 1, ",%ld", gpus->numbers[i]);
    }
    if (gpus->count) setenv(VISIBLE, list + 1, 1);
}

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
    struct gpus gpus = meant();
    make_visible(&gpus, false);
    restored = true;
}

/* The driver reads its variables here. It gets UUIDs, as its numbers need not be NVML's. */
CUresult cuInit(unsigned flags) {
    static _Atomic bool has_waited, has_started;
    current_driver->restore_environment();
    if (!has_waited && tenant_needs_mps()) daemon_await_mps();
    has_waited = true;
    struct gpus gpus = has_started ? (struct gpus){0} : meant();
    make_visible(&gpus, true);
    CUresult result = real()->cuInit(flags);
    make_visible(&gpus, false);
    if (result == CUDA_SUCCESS) has_started = true;
    return result;
}
