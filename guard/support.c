#include "support.h"

#include <sched.h>
#include <time.h>
#include <unistd.h>

int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 * NS_PER_MS + now.tv_nsec;
}

void sleep_us(unsigned microseconds) { usleep(microseconds); }

/* Yielding alone would starve a holder whose priority is lower. */
void lock_when_free(struct lock *lock) {
    enum { SPINS = 1000, YIELDS = 10 };
    for (unsigned tries = 0; lock->is_taken || atomic_exchange(&lock->is_taken, true); tries++)
        if (tries > SPINS + YIELDS) sleep_us(50);
        else if (tries > SPINS) sched_yield();
}

typedef void handler(void);
__attribute__((visibility("hidden"))) extern handler *const __start_in_forked_child[],
    *const __stop_in_forked_child[];

static void forget_parent(void) {
    for (handler *const *each = __start_in_forked_child; each < __stop_in_forked_child; each++)
        (*each)();
}

/* pthread_atfork would link libpthread. musl lacks this function, and cannot run CUDA either. */
WEAK int __register_atfork(handler *before, handler *in_parent, handler *in_child, void *library);

void watch_forks(void) {
    static _Atomic bool watching;
    if (__register_atfork && !atomic_exchange(&watching, true))
        __register_atfork(NULL, NULL, forget_parent, NULL);
}
