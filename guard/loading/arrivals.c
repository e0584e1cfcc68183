/* The C library's start files give every library an _init that calls __gmon_start__ if anything
 * defines it. That happens after the loader has relocated all that it is loading, before that
 * library's constructors, and with deep binding too. So the guard learns of a driver with no hook
 * on dlopen, which finds files by who calls it. */
#include "loading/arrivals.h"

#include <stdlib.h>

#include "loading/drivers.h"
#include "loading/environment.h"
#include "loading/loader.h"
#include "loading/namespaces.h"
#include "loading/redirection.h"

WEAK extern struct handover HANDOVER;
EXPORT void __gmon_start__(void);
EXPORT void __monstartup(unsigned long low, unsigned long high);

static _Atomic unsigned long long loads_seen;

welcome *arrivals_first_guard(void) { return &HANDOVER ? HANDOVER.first_guard : drivers_welcome; }

struct census {
    const void *caller;
    unsigned long long loads;
    size_t count, callers_place;
    struct object *newest; /* with room for `newest_count` */
    size_t newest_count, listed;
};

static int count_object(struct dl_phdr_info *info, size_t size, void *data) {
    (void)size;
    struct census *census = data;
    census->loads = info->dlpi_adds;
    if (census->loads == loads_seen) return 1;
    struct object object = object_from(info);
    if (object_holds(&object, census->caller)) census->callers_place = census->count;
    census->count++;
    return 0;
}

static int list_object(struct dl_phdr_info *info, size_t size, void *data) {
    (void)size;
    struct census *census = data;
    size_t older = census->count - census->newest_count;
    if (census->listed >= older) census->newest[census->listed - older] = object_from(info);
    return ++census->listed == census->count;
}

/* A program that is built for gprof has its own, which would keep the guard from being called. */
static void take_over_gmon_start(const struct arrival *arrival) {
    struct object first;
    if (loader_definer("__gmon_start__", &first) && !object_holds(&first, __gmon_start__) &&
        !(redirect_name(&first, "__gmon_start__", __gmon_start__) &&
          rebind(arrival->objects, arrival->count, &first)))
        drivers_give_up(first.path);
}

/* Runs under the loader's lock, or before the program has threads. */
static void notice(const void *caller) {
    struct census census = {.caller = caller};
    if (dl_iterate_phdr(count_object, &census)) return;
    bool is_first = !loads_seen;
    census.newest_count = min((int64_t)census.count, (int64_t)(census.loads - loads_seen));
    /* If the caller is older, the new ones may be another thread's, and not yet relocated. */
    if (!is_first && census.callers_place < census.count - census.newest_count) return;
    loads_seen = census.loads;

    struct object newest[census.newest_count];
    census.newest = newest;
    dl_iterate_phdr(list_object, &census);
    struct arrival arrival = {newest, census.newest_count, is_first && !&HANDOVER,
                              environment_restore};
    if (is_first) take_over_gmon_start(&arrival);
    else namespaces_redirect_libc(&arrival);
    arrivals_first_guard()(&arrival);
}

void __gmon_start__(void) {
    if (&HANDOVER) HANDOVER.is_called = true;
    notice(__builtin_return_address(0));
}

__attribute__((constructor)) static void notice_start(void) {
    if (!loads_seen) notice(NULL);
}

/* What gprof's __gmon_start__ calls, from the first library's _init. */
void __monstartup(unsigned long low, unsigned long high) {
    notice_start();
    NEXT(__monstartup)(low, high);
}
