/* What every part of the guard uses: sizes, time, locks, forks and complaints. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))
#define WEAK __attribute__((weak, visibility("default")))
/* The default model would make the library depend on the dynamic loader by name. */
#define PER_THREAD _Thread_local __attribute__((tls_model("initial-exec")))

#define MIB ((int64_t)1 << 20)
#define PAGE (2 * MIB) /* the driver's unit of GPU memory */
/* Absurd sizes saturate, so that sums of them cannot wrap around to something that fits. */
#define HUGE_SIZE ((int64_t)1 << 50)

static inline int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max(int64_t a, int64_t b) { return a > b ? a : b; }

static inline int64_t round_up(uint64_t size, int64_t unit) {
    return size > HUGE_SIZE ? HUGE_SIZE : ((int64_t)size + unit - 1) / unit * unit;
}

static inline uint64_t product(uint64_t a, uint64_t b) {
    uint64_t result;
    return __builtin_mul_overflow(a, b, &result) ? HUGE_SIZE : result;
}

#define NS_PER_MS ((int64_t)1000000)
int64_t now_ns(void);
void sleep_us(unsigned microseconds);

/* For a few instructions or a system call, and never across a call of the driver. */
struct lock {
    _Atomic bool is_taken;
};

void lock_when_free(struct lock *lock);

/* A program's ThreadSanitizer sees the guard's calls of libc, and must see what orders them. */
WEAK void __tsan_acquire(void *address);
WEAK void __tsan_release(void *address);

static inline void lock(struct lock *lock) {
    if (atomic_exchange_explicit(&lock->is_taken, true, memory_order_acquire)) lock_when_free(lock);
    if (__tsan_acquire) __tsan_acquire(lock);
}

static inline bool try_to_lock(struct lock *lock) {
    if (atomic_exchange_explicit(&lock->is_taken, true, memory_order_acquire)) return false;
    if (__tsan_acquire) __tsan_acquire(lock);
    return true;
}

static inline void unlock(struct lock *lock) {
    if (__tsan_release) __tsan_release(lock);
    atomic_store_explicit(&lock->is_taken, false, memory_order_release);
}

/* The child of a fork has none of its parent's threads or GPU memory. Each file with such state
 * names a function that forgets it. They run only in processes that called `watch_forks`. */
#define IN_FORKED_CHILD(handler)                                                                   \
    __attribute__((used, retain, section("in_forked_child"),                                       \
                   no_sanitize("address"))) static void (*const handler##_entry)(void) = handler;
void watch_forks(void);

/* One line on the program's standard error. */
__attribute__((format(printf, 1, 2))) void complain(const char *format, ...);

/* Whether a step that undoes or frees something worked. If not, nothing can be done but say so. */
bool checked(int result, const char *step);
