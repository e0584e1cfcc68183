/* The three files that a tenant's processes share with the daemon. daemon/sublet/guard/pages.py
 * mirrors this layout. Running guards outlive an upgrade of the daemon, so nothing here ever moves:
 * a file grows only at its end, and a reader ignores the bytes and flags that it does not know. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

enum { PAGES_VERSION = 1, MAX_SLOTS = 1024, MAX_GPUS = 32 };
enum { NEEDS_MPS = 1, DRIVER_LIMITED = 2, MAY_SPILL = 4 };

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

/* Parts of the kinds above. None is a charge. */
enum note {
    HELD,      /* of SPILLED: what a suspension has moved, and its end brings back */
    MISPLACED, /* of SPILLED: hotter by far than as much that is on the GPU */
    IN_ARENAS, /* of ALLOCATED and SPILLED: what stands in for pools */
    IN_POOLS,  /* of POOLED: what this guard would trim if it were asked */
    NOTE_COUNT
};

/* Follows the last GPU's accounts. */
struct ledger_end {
    /* The most that the tenant could have had when it first asked for the GPU's size; 0 before. */
    _Atomic int64_t reach[MAX_GPUS];
    struct notes {
        _Atomic int64_t bytes[NOTE_COUNT];
    } notes[][MAX_SLOTS];
};
