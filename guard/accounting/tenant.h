/* This process's view of its tenant: the shared pages, and which driver device is which share. */
#pragma once

#include "loading/drivers.h"
#include "pages.h"

/* A GPU is an index into the tenant's shares, or one of these. */
enum {
    NO_GPU = -1,     /* host memory, or a call that the driver is about to reject */
    FOREIGN_GPU = -2 /* the tenant has no share of it */
};

struct tenant {
    const struct terms *terms;
    const struct gpu_page *gpu_pages[MAX_GPUS];
    struct ledger *ledger;
    struct ledger_end *ledger_end;
};

/* Valid once a function below has returned a GPU. */
extern struct tenant tenant;

/* Maps nothing and says nothing, since a program may load the driver and never use it. */
bool tenant_may_spill(void);
bool tenant_needs_mps(void);

int gpu_with_uuid(const struct uuid *uuid);
int gpu_of_device(CUdevice device);
int gpu_of_location(const struct location *location);
int gpu_of_current_context(void);
int gpu_of_context(CUcontext context);
int gpu_of_stream(CUstream stream);

static inline CUdevice device_of(int gpu) { return current_driver->devices[gpu]; }
static inline int gpu_count(void) { return (int)tenant.terms->gpu_count; }
static inline const struct share *share_of(int gpu) { return &tenant.terms->shares[gpu]; }
static inline int slots_used(void) { return (int)min(tenant.ledger->slots_used, MAX_SLOTS); }

static inline const struct time_share *time_share_of(int gpu) {
    return (const struct time_share *)share_of(gpu_count()) + gpu;
}

static inline struct timesheet *timesheet_of(int gpu) {
    return &tenant.ledger_end->timesheets[gpu];
}

static inline bool gpu_is_frozen(int gpu) {
    int64_t until = tenant.gpu_pages[gpu]->frozen_until;
    return until && now_ns() < until;
}

/* Whether a daemon has read the GPU within the last second. */
static inline bool gpu_is_watched(int gpu) {
    return now_ns() - tenant.gpu_pages[gpu]->measured_at < 1000 * NS_PER_MS;
}
