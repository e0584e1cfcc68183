/* This process's view of its tenant: the shared pages, and which driver device is which share. */
#pragma once

#include "driver.h"
#include "pages.h"

#define MIB ((int64_t)1 << 20)
#define PAGE (2 * MIB) /* the driver's unit of GPU memory */

/* A GPU is an index into the tenant's shares, or one of these. */
enum {
    NO_GPU = -1,     /* host memory, or a call that the driver is about to reject */
    FOREIGN_GPU = -2 /* the tenant has no share of it */
};

struct tenant {
    const struct terms *terms;
    const struct gpu_page *gpu_pages[MAX_GPUS];
    struct ledger *ledger;
    int ledger_fd;
    _Atomic CUdevice devices[MAX_GPUS];
};

/* Valid once a function below has returned a GPU. */
extern struct tenant tenant;

bool needs_mps(void);
int gpu_with_uuid(const uint8_t uuid[16]);
int gpu_of_device(CUdevice device);
int gpu_of_placement(const struct placement *placement);
int gpu_of_current_context(void);
int gpu_of_stream(CUstream stream);

static inline const struct share *share_of(int gpu) { return &tenant.terms->shares[gpu]; }

/* One line on the program's standard error. */
__attribute__((format(printf, 1, 2))) void complain(const char *format, ...);

int64_t now_ns(void);
void sleep_ms(int milliseconds);

static inline bool gpu_is_held(int gpu) {
    int64_t until = tenant.gpu_pages[gpu]->frozen_until;
    return until && now_ns() < until;
}

/* Whether a daemon has read the GPU within the last second. */
static inline bool gpu_is_watched(int gpu) {
    return now_ns() - tenant.gpu_pages[gpu]->measured_at < 1000000000;
}

static inline int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max(int64_t a, int64_t b) { return a > b ? a : b; }

/* Absurd sizes saturate, so that sums of them cannot wrap around to something that fits. */
#define HUGE_SIZE ((int64_t)1 << 50)

static inline int64_t round_up(uint64_t size, int64_t unit) {
    return size > HUGE_SIZE ? HUGE_SIZE : ((int64_t)size + unit - 1) / unit * unit;
}

static inline uint64_t product(uint64_t a, uint64_t b) {
    uint64_t result;
    return __builtin_mul_overflow(a, b, &result) ? HUGE_SIZE : result;
}
