#include "accounting/ledger.h"

#include <errno.h>

#include "accounting/slots.h"

static struct lock ledger_lock;
static _Atomic int own_slot = -1;
static int calls_under_way;
static struct {
    uint64_t figure;
    int64_t peak; /* of what the process has asked for, since that figure came */
} last_seen[MAX_GPUS];

static void forget_slot(void) {
    ledger_lock = (struct lock){0};
    own_slot = -1;
    calls_under_way = 0;
}
IN_FORKED_CHILD(forget_slot)

static _Atomic int64_t *own_account(int gpu) {
    return tenant.ledger->accounts[gpu][own_slot].bytes;
}

bool ledger_has_slot(void) { return own_slot >= 0; }

_Atomic int64_t *ledger_note(int gpu, enum note note) {
    return &tenant.ledger_end->notes[gpu][own_slot].bytes[note];
}

__attribute__((noinline)) static bool take_slot(void) {
    int index = slots_take();
    if (index < 0) return false;
    struct slot *slot = &tenant.ledger->slots[index];
    slot->live = false;
    own_slot = index;
    for (int gpu = 0; gpu < gpu_count(); gpu++) {
        for (int kind = 0; kind < KIND_COUNT; kind++) own_account(gpu)[kind] = 0;
        for (int note = 0; note < NOTE_COUNT; note++) *ledger_note(gpu, note) = 0;
        *ledger_note(gpu, KEEPS_TURNS) = true;
        last_seen[gpu].figure = share_of(gpu)->measured[index];
        last_seen[gpu].peak = 0;
    }
    slot->changes = (slot->changes | 1) + 1; /* outdates the last owner's figures */
    uint32_t used = tenant.ledger->slots_used;
    while (used <= (uint32_t)index &&
           !atomic_compare_exchange_weak(&tenant.ledger->slots_used, &used, index + 1)) {}
    slot->live = true;
    return true;
}

static int64_t bytes_in(uint64_t figure) { return (int64_t)(uint32_t)figure << 10; }

/* What NVML says that the process holds, or -1 if it has allocated or freed since. */
static int64_t measured(int gpu, int slot) {
    uint64_t figure = share_of(gpu)->measured[slot];
    uint32_t changes = tenant.ledger->slots[slot].changes;
    return changes % 2 == 0 && figure >> 32 == changes ? bytes_in(figure) : -1;
}

/* Carries NVML's figure over into the account before a change outdates it. A shortfall is put down
 * to pools first, as the driver shrinks those by itself. */
static void absorb_measurement(int gpu) {
    int64_t held = measured(gpu, own_slot);
    if (held < 0) return;
    _Atomic int64_t *account = own_account(gpu);
    int64_t at_most = max(0, held - account[ALLOCATED]);
    account[UNSEEN] = min(at_most, max(at_most - account[POOLED], account[UNSEEN]));
}

/* A process that never pauses gets only outdated figures. What one of them shows beyond the most
 * that the process can have asked for at the time is unseen all the same. */
static void absorb_outdated_measurement(int gpu) {
    _Atomic int64_t *account = own_account(gpu);
    int64_t asked = account[ALLOCATED] + account[POOLED] + account[SPILLED];
    int64_t peak = max(asked, last_seen[gpu].peak);
    uint64_t figure = share_of(gpu)->measured[own_slot];
    bool is_new = figure != last_seen[gpu].figure;
    if (is_new) account[UNSEEN] = max(account[UNSEEN], bytes_in(figure) - peak);
    last_seen[gpu].figure = figure;
    last_seen[gpu].peak = is_new ? asked : peak;
}

/* Only the lock's holder writes this count. */
static void count_change(void) {
    _Atomic uint32_t *changes = &tenant.ledger->slots[own_slot].changes;
    atomic_store_explicit(changes, *changes + 1, memory_order_release);
}

bool ledger_begin(void) {
    lock(&ledger_lock);
    bool has_slot = own_slot >= 0 || take_slot();
    for (int gpu = 0; has_slot && gpu < gpu_count(); gpu++) {
        absorb_outdated_measurement(gpu);
        absorb_measurement(gpu);
    }
    if (has_slot && calls_under_way++ == 0) count_change();
    unlock(&ledger_lock);
    if (has_slot) return true;
    if (errno == EUSERS) complain("more than %d processes of this tenant use the GPU", MAX_SLOTS);
    else complain("cannot open the tenant's ledger: %m");
    return false;
}

void ledger_end(void) {
    lock(&ledger_lock);
    if (--calls_under_way == 0) count_change();
    unlock(&ledger_lock);
}

struct usage ledger_usage(int gpu) {
    struct usage usage = {.total = share_of(gpu)->strays};
    for (int slot = slots_used(); slot--;) {
        if (!tenant.ledger->slots[slot].live) continue;
        const _Atomic int64_t *account = tenant.ledger->accounts[gpu][slot].bytes;
        int64_t held = measured(gpu, slot), allocated = account[ALLOCATED];
        int64_t pooled = account[POOLED], elsewhere = account[MANAGED] + account[SPILLED];
        held = held < 0 ? allocated + pooled + account[UNSEEN] : max(held, allocated);
        usage.total += held + elsewhere;
        usage.requested += min(held, allocated + pooled) + elsewhere;
    }
    return usage;
}

bool ledger_charge(int gpu, enum kind kind, int64_t bytes, struct usage *before) {
    for (;;) {
        uint32_t charges = tenant.ledger->charges;
        *before = ledger_usage(gpu);
        if (before->total + bytes > share_of(gpu)->limit) return false;
        own_account(gpu)[kind] += bytes;
        if (atomic_compare_exchange_strong(&tenant.ledger->charges, &charges, charges + 1))
            return true;
        own_account(gpu)[kind] -= bytes; /* another charge came first: add up again */
    }
}

void ledger_release(int gpu, enum kind kind, int64_t bytes) {
    if (atomic_fetch_sub(&own_account(gpu)[kind], bytes) < bytes && kind == UNSEEN)
        own_account(gpu)[kind] = 0; /* NVML found a context smaller than its estimate */
}

void ledger_add(int gpu, enum kind kind, int64_t bytes) { own_account(gpu)[kind] += bytes; }

void ledger_set(int gpu, enum kind kind, int64_t bytes) { own_account(gpu)[kind] = bytes; }

int64_t ledger_own(int gpu, enum kind kind) { return own_slot < 0 ? 0 : own_account(gpu)[kind]; }
