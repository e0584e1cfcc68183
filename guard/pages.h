/* The three files that a tenant's processes share with the daemon. daemon/sublet/guard/pages.py
 * mirrors this layout. Running guards outlive an upgrade of the daemon, so nothing here ever moves:
 * a file grows only at its end, and a reader ignores the bytes and flags that it does not know. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

enum { PAGES_VERSION = 1, MAX_SLOTS = 1024, MAX_GPUS = 32 };
enum { NEEDS_MPS = 1, DRIVER_LIMITED = 2, MAY_SPILL = 4, TAKES_TURNS = 8 };

/* "terms": written by the daemon, read-only for the tenant. */
struct terms {
    uint32_t version;
    uint32_t gpu_count;
    uint32_t claim_timeout_ms;
    uint32_t flags;
    struct share {
        uint8_t uuid[16];
        _Atomic int64_t request; /* plus what is parked, which does not use the request up */
        _Atomic int64_t limit;
        _Atomic int64_t strays; /* held by processes that have no slot */
        /* NVML's figure in KiB (low half), true while the slot's `changes` equals the high half. */
        _Atomic uint64_t measured[MAX_SLOTS];
    } shares[];
};

/* One for each share follows the last of those. */
struct time_share {
    _Atomic uint32_t seat; /* its name in the GPU's turns; 0 where none are taken */
    _Atomic uint32_t request, limit, is_urgent; /* percent; a limit of 0 is none */
    _Atomic uint32_t shared_part; /* thousandths of the GPU that it gets in nobody's turn */
};

/* Rounds begin at multiples of this on every GPU, so that a tenant's turns can line up. */
#define ROUND_NS ((int64_t)200000000)
#define TURN_UNIT_NS ((int64_t)10000)
enum { MAX_TURNS = 100, OVERRUN_PLACES = 8 };

/* Written as one word. `length` is `requested`, evened out for what long kernels have overrun. */
struct turn {
    uint16_t seat, start, length, requested;
};

/* "gpu0", "gpu1", ...: one file per GPU of the node, written by the daemon, linked read-only into
 * the folder of each of its tenants. Times are CLOCK_MONOTONIC nanoseconds. */
struct gpu_page {
    int64_t version;
    _Atomic int64_t headroom;     /* never lent */
    _Atomic int64_t frozen_until; /* memory is being freed for a claim: ask before growing */
    _Atomic int64_t measured_at;
    _Atomic int64_t free;
    _Atomic int64_t claimable;          /* free plus borrowed; for the guards of release 8b330cf */
    _Atomic int64_t possible_borrowers; /* tenants that could hold more than their request */
    _Atomic int64_t turns_until;        /* the daemon answers, and its lengths hold */
    _Atomic uint32_t bell;              /* always 0: guards sleep on it, and wake each other */
    _Atomic uint32_t daemon;            /* differs for each, and each hands out beacons anew */
    _Atomic uint32_t beacons_edition;
    _Atomic uint32_t urgent_turns;     /* they come first */
    _Atomic uint64_t turns[MAX_TURNS]; /* in order, up to a seat of 0 */
    _Atomic int64_t coming;            /* in use, and about to be free */
};

enum kind {
    ALLOCATED, /* calls whose size is known, and whose release the guard sees */
    MANAGED,   /* the same, but NVML leaves it out */
    POOLED,    /* what pools held when last asked; the driver may have shrunk them since */
    UNSEEN,    /* contexts, code and whatever else only NVML knows */
    SPILLED,   /* ALLOCATED once, and in host memory for now */
    SPILLABLE, /* no charge: the part of ALLOCATED that can move */
    SPARE,     /* no charge: host memory that a guard of release 8b330cf has made ready for that */
    KIND_COUNT
};

/* "ledger": written by the tenant, so the daemon trusts it for that tenant's own sake alone.
 * A process owns slot N by two locks, which the kernel drops when it dies. A POSIX lock on byte N
 * names the process, but goes when it closes a descriptor. So it also has a lock that lasts: one of
 * an open file description, from byte (N + 1) * LASTING_LOCK_STEP, as long as its own PID. */
#define LASTING_LOCK_STEP ((int64_t)1 << 32)
struct ledger {
    _Atomic uint32_t slots_used;
    _Atomic uint32_t charges; /* counts them, so that two cannot both take the last of the limit */
    struct slot {
        _Atomic uint32_t changes; /* odd while the process is allocating or freeing */
        _Atomic uint32_t live;
    } slots[MAX_SLOTS];
    struct account {
        _Atomic int64_t bytes[KIND_COUNT];
    } accounts[][MAX_SLOTS];
};

/* None is a charge. */
enum note {
    HELD,        /* of SPILLED: what a suspension has moved, and its end brings back */
    MISPLACED,   /* of SPILLED: hotter by far than as much that is on the GPU */
    IN_ARENAS,   /* of ALLOCATED and SPILLED: what stands in for pools */
    IN_POOLS,    /* of POOLED: what this guard would trim if it were asked */
    KEEPS_TURNS, /* 1 or 0: whether its work there can be held */
    NOTE_COUNT
};

/* Of a tenant's work on a GPU where turns are taken. */
enum standing {
    IDLE,
    FIRST,       /* it runs in its own turn */
    SHARING,     /* it runs in nobody's */
    OVERRUNNING, /* it runs in another's, as a kernel that has begun does */
    HELD_BACK,
    STANDING_COUNT
};

/* Follows the last GPU's accounts. */
struct ledger_end {
    /* The most that the tenant could have had when it first asked for the GPU's size; 0 before. */
    _Atomic int64_t reach[MAX_GPUS];
    struct timesheet {
        _Atomic int64_t times[STANDING_COUNT], entered_until[STANDING_COUNT];
        _Atomic int64_t overran[OVERRUN_PLACES]; /* by the turn's place in the order, modulo this */
        _Atomic int64_t paid_until;
    } timesheets[MAX_GPUS];
    /* Claims that were given up with no daemon to hear them, for the next one to report. */
    struct unheard {
        _Atomic int64_t count, last_bytes;
    } unheard[MAX_GPUS];
    struct notes {
        _Atomic int64_t bytes[NOTE_COUNT];
    } notes[][MAX_SLOTS];
};
