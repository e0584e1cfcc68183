#include "loading/drivers.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "accounting/tenant.h"
#include "gate/gate.h"
#include "loading/forwarders.h"
#include "loading/loader.h"
#include "loading/redirection.h"

struct driver drivers[MAX_DRIVERS];
_Atomic int drivers_used;
PER_THREAD struct driver *current_driver;

struct function {
    const char *name;
    void *hook; /* NULL if the guard only calls it */
    bool only_to_spill;
};

#define HOOKED(name, ...) {#name, name, false},
#define HOOKED_TO_SPILL(name, ...) {#name, name, true},
#define CALLED(name, ...) {#name, NULL, false},
/* In the order of `struct functions`. */
static const struct function functions[] = {HOOKS(HOOKED) SPILL_HOOKS(HOOKED_TO_SPILL)
                                                CALLS(CALLED)};

/* A library is known by the name that it gives itself, so that its file may have any. */
static const struct library {
    const char *soname_start, *name_start, *witness;
} libraries[] = {
    {"libcuda", "cu", "cuInit"},
    {"libnvidia-ml", "nvml", "nvmlDeviceGetMemoryInfo"},
};

static int missing(void) { return CUDA_ERROR_NOT_INITIALIZED; }

static bool starts_with(const char *text, const char *start) {
    while (*start && *text == *start) text++, start++;
    return !*start;
}

void drivers_give_up(const char *path) {
    complain("cannot put the guard before %s: %m", path);
    _exit(127);
}

static bool is_loaded(const struct driver *driver) {
    Dl_info found;
    __typeof__(&dladdr) locate = driver->stays_loaded ? NULL : NEXT(dladdr);
    return !locate ||
           (locate(driver->witness, &found) && driver->witness->st_value == driver->witness_value);
}

/* All that are unloaded go, since a new copy may lie at the addresses of any. */
static struct driver *vacancy(void) {
    struct driver *vacant = NULL;
    for (struct driver *driver = drivers + drivers_used; driver-- > drivers;) {
        if (driver->witness && !is_loaded(driver)) {
            forwarders_forget(driver);
            memset(driver, 0, sizeof *driver);
        }
        if (!driver->witness) vacant = driver;
    }
    return vacant || drivers_used == MAX_DRIVERS ? vacant : &drivers[drivers_used++];
}

static void *gated(struct driver *driver, void *function) {
    void *forwarder = forwarder_through_gate(driver, function);
    if (!forwarder) gate_note_bypass("the driver has more functions than the guard can hold up");
    return forwarder ? forwarder : function;
}

/* By its name, so that a function newer than the guard is known too. Each takes the graph first. */
static bool changes_graph(const char *name) {
    return (starts_with(name, "cuGraphExec") && !starts_with(name, "cuGraphExecGet")) ||
           starts_with(name, "cuGraphNodeSetEnabled");
}

/* Each passes the gate whatever it does, for the same reason. */
static bool forward_the_rest(struct driver *driver, const struct object *object, symbol *edited,
                             size_t count) {
    const char *names = object_symbols(object).names;
    for (symbol *entry = edited; entry < edited + count; entry++) {
        const char *name = names + entry->st_name;
        if (!starts_with(name, driver->is_gated ? "cu" : "cuGraph")) continue;
        void *function = object_address(object, entry), *forwarder = function;
        if (ELF64_ST_TYPE(entry->st_info) != STT_FUNC || entry->st_shndx == SHN_UNDEF ||
            starts_with(name, "cudbg") || !object_holds(object, function))
            continue;
        if (changes_graph(name)) forwarder = forwarder_to_hook(driver, function, function, true);
        else if (driver->is_gated) forwarder = gated(driver, function);
        if (!forwarder) return false;
        if (forwarder != function) point_symbol(object, entry, forwarder);
    }
    return true;
}

static bool hook(struct driver *driver, const struct object *object, const struct library *library,
                 symbol *edited) {
    struct symbols symbols = object_symbols(object);
    void **real = (void **)&driver->real;
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
        const struct function *function = &functions[i];
        bool is_here = starts_with(function->name, library->name_start);
        const symbol *entry = is_here ? symbols_find(&symbols, function->name) : NULL;
        real[i] = entry ? object_address(object, entry) : (void *)missing;
        if (!entry || !function->hook || (function->only_to_spill && !gate_is_fitted)) continue;
        void *forwarder =
            forwarder_to_hook(driver, real[i], function->hook, changes_graph(function->name));
        if (!forwarder) return false;
        point_symbol(object, &edited[entry - symbols.entries], forwarder);
    }
    return true;
}

static bool adopt(const struct object *object, const struct library *library,
                  const struct arrival *arrival) {
    struct symbols symbols = object_symbols(object);
    const symbol *witness = symbols_find(&symbols, library->witness);
    if (!witness || !object_holds(object, object_address(object, witness))) return true;

    watch_forks();
    if (!drivers_used) gate_is_fitted = tenant_may_spill();
    size_t count = symbols_count(&symbols);
    struct driver *driver = vacancy();
    errno = ENOMEM;
    symbol *edited = driver ? malloc(count * sizeof *edited) : NULL;
    if (!edited) return false;
    memcpy(edited, symbols.entries, count * sizeof *edited);
    driver->number = driver - drivers;
    driver->restore_environment = arrival->restore_environment;
    driver->stays_loaded = arrival->is_at_start;
    driver->witness = witness;
    driver->is_gated = gate_is_fitted && starts_with(library->name_start, "cu");

    bool done = hook(driver, object, library, edited);
    done = done && forward_the_rest(driver, object, edited, count);
    done = done && redirect_symbols(object, edited, count);
    free(edited);
    driver->witness_value = witness->st_value;
    /* Only what was loaded with the driver can have been bound to it already. */
    return done && rebind(arrival->objects, arrival->count, object);
}

void drivers_welcome(const struct arrival *arrival) {
    int programs_errno = errno;
    for (size_t i = 0; i < arrival->count; i++) {
        const struct object *object = &arrival->objects[i];
        const char *soname = object_soname(object);
        for (size_t kind = 0; kind < sizeof libraries / sizeof *libraries; kind++)
            if (starts_with(soname, libraries[kind].soname_start) &&
                !adopt(object, &libraries[kind], arrival))
                drivers_give_up(object->path);
    }
    errno = programs_errno;
}

void drivers_keep_current_loaded(void) {
    if (atomic_exchange(&current_driver->stays_loaded, true)) return;
    Dl_info found;
    void *handle;
    Lmid_t namespace;
    __typeof__(&dladdr1) locate = NEXT(dladdr1); /* it comes with the other two */
    if (locate && locate(current_driver->witness, &found, &handle, RTLD_DL_LINKMAP) &&
        NEXT(dlinfo)(handle, RTLD_DI_LMID, &namespace) == 0)
        NEXT(dlmopen)(namespace, found.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

/* Matching by address leaves the choice of version to the driver. A version newer than the guard
 * is passed on, never called with the wrong arguments. */
static CUresult stand_in(CUresult result, void **function) {
    if (result != CUDA_SUCCESS || !*function) return result;
    void *forwarder = forwarder_for(*function);
    if (forwarder) *function = forwarder;
    else if (gate_is_fitted) *function = gated(current_driver, *function);
    return result;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, uint64_t flags) {
    return stand_in(real()->cuGetProcAddress(name, function, version, flags), function);
}

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                             int *status) {
    return stand_in(real()->cuGetProcAddress_v2(name, function, version, flags, status), function);
}
