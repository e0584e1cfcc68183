/* Small things that both libraries need, built on the C library alone. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORTED __attribute__((visibility("default")))
#define MIB (UINT64_C(1) << 20)

static inline uint64_t smaller(uint64_t a, uint64_t b) { return a < b ? a : b; }
static inline uint64_t larger(uint64_t a, uint64_t b) { return a > b ? a : b; }
static inline uint64_t excess(uint64_t a, uint64_t b) { return a > b ? a - b : 0; }

/* Saturates, so that an absurd size stays absurd and does not wrap round to a small one. */
static inline uint64_t round_up(uint64_t size, uint64_t step) {
    return (smaller(size, UINT64_MAX / 4) + step - 1) / step * step;
}

/* The wall clock: NVML's timestamps use it, and the ledger file may outlive a reboot. */
uint64_t now_us(void);
void sleep_us(uint64_t duration);

/* A lock between threads that needs no libpthread. A forked child finds it open. */
typedef _Atomic int thread_lock;
void lock_threads(thread_lock *lock);
void unlock_threads(thread_lock *lock);
