#include "loading/forwarders.h"

#include "gate/gate.h"
#include "gate/twins.h"

/* Driver 595 has 700 functions, and the guard 150 hooks. */
#define PLACES 3072
#define STUB_SIZE 16
enum { KEPT_FOR_HOOKS = 1024 };

static struct lock places_lock;
static int places_used, first_maybe_free;
static struct place {
    void *real; /* NULL if the place is free */
    void *hook;
    struct driver *driver;
    bool changes_graph;
} places[PLACES];

static void forget_lock(void) { places_lock = (struct lock){0}; }
IN_FORKED_CHILD(forget_lock)

/* More than any driver function takes. Passing on what the caller never set does no harm. */
#define FEW_PARAMETERS long a, long b, long c, long d, long e, long f
#define FEW_ARGUMENTS a, b, c, d, e, f
#ifdef __x86_64__
/* Here a structure lies on the stack as its fields would, and is copied faster. */
struct rest {
    long words[10];
};
#define PARAMETERS FEW_PARAMETERS, struct rest rest, double x, double y
#define ARGUMENTS FEW_ARGUMENTS, rest, x, y
#else
#define PARAMETERS                                                                                 \
    FEW_PARAMETERS, long g, long h, long i, long j, long k, long l, long m, long n, long o,        \
        long p, double x, double y
#define ARGUMENTS FEW_ARGUMENTS, g, h, i, j, k, l, m, n, o, p, x, y
#endif

/* A stub passes the low half of its own address as one more floating-point argument, which moves
 * none of the others. In C, each would cost a relocation at the start of every process. */
#ifdef __x86_64__
#define STUB "lea 0(%rip), %eax\n movd %eax, %xmm2\n jmp forward\n"
#else
#define STUB "adr x16, .\n fmov s2, w16\n b forward\n"
#endif
#define QUOTED(word) #word
#define TEXT(number) QUOTED(number)

__attribute__((naked, aligned(STUB_SIZE))) static void stubs(void) {
    __asm__(".rept " TEXT(PLACES) "\n" STUB ".balign " TEXT(STUB_SIZE) "\n.endr");
}

static const struct place *place_of(float stub) {
    union {
        float bits;
        uint32_t address;
    } passed = {stub};
    return &places[(passed.address - (uint32_t)(uintptr_t)stubs) / STUB_SIZE];
}

static inline CUresult call_and_leave(PARAMETERS, const struct place *place) {
    CUresult result = ((CUresult (*)(PARAMETERS))place->real)(ARGUMENTS);
    gate_leave();
    return result;
}

/* Apart, so that at an open gate the arguments stay where they are. */
__attribute__((noinline, used)) static CUresult wait_at_gate(PARAMETERS, float stub) {
    gate_enter();
    return call_and_leave(ARGUMENTS, place_of(stub));
}

__attribute__((noinline, used)) static CUresult enter_hook(PARAMETERS, float stub) {
    const struct place *place = place_of(stub);
    struct driver *outer = current_driver;
    /* One copy may be a wrapper around another, and then the call has been counted already. */
    if (outer && outer != place->driver) return ((CUresult (*)(PARAMETERS))place->real)(ARGUMENTS);
    bool is_gated = place->driver->is_gated;
    if (is_gated) gate_enter();
    current_driver = place->driver;
    if (place->changes_graph) twins_part((CUgraphExec)a);
    CUresult result = ((CUresult (*)(PARAMETERS))place->hook)(ARGUMENTS);
    current_driver = outer;
    if (is_gated) gate_leave();
    return result;
}

__attribute__((used)) CUresult forward(PARAMETERS, float stub);

CUresult forward(PARAMETERS, float stub) {
    if (place_of(stub)->hook) return enter_hook(ARGUMENTS, stub);
    if (!gate_try_to_enter()) return wait_at_gate(ARGUMENTS, stub);
    return call_and_leave(ARGUMENTS, place_of(stub));
}

static void *stub_at(int number) { return (char *)stubs + (size_t)number * STUB_SIZE; }

static void *add(struct place place, int end) {
    lock(&places_lock);
    while (first_maybe_free < places_used && places[first_maybe_free].real) first_maybe_free++;
    int number = first_maybe_free;
    if (number < end) places[number] = place;
    if (number < end && number == places_used) places_used++;
    unlock(&places_lock);
    return number < end ? stub_at(number) : NULL;
}

void *forwarder_to_hook(struct driver *driver, void *real, void *hook, bool changes_graph) {
    return add((struct place){real, hook, driver, changes_graph}, PLACES);
}

void *forwarder_through_gate(struct driver *driver, void *real) {
    return add((struct place){real, NULL, driver, false}, PLACES - KEPT_FOR_HOOKS);
}

void *forwarder_for(void *function) {
    if ((uintptr_t)function - (uintptr_t)stub_at(0) < (size_t)PLACES * STUB_SIZE) return function;
    int number = 0;
    lock(&places_lock);
    while (number < places_used && places[number].real != function) number++;
    void *found = number < places_used ? stub_at(number) : NULL;
    unlock(&places_lock);
    return found;
}

void forwarders_forget(const struct driver *unloaded) {
    lock(&places_lock);
    for (int number = 0; number < places_used; number++)
        if (places[number].driver == unloaded) places[number] = (struct place){0};
    first_maybe_free = 0;
    unlock(&places_lock);
}
