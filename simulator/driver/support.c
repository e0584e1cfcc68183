#include "support.h"

#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

uint64_t now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * UINT64_C(1000000) + now.tv_nsec / 1000;
}

void sleep_us(uint64_t duration) {
    uint64_t end = now_us() + duration;
    for (uint64_t left = duration; left; left = excess(end, now_us()))
        usleep(smaller(left, 100000));
}

/* The lock holds its owner's PID, so any other value means that no thread of ours has it. */
void lock_threads(thread_lock *lock) {
    int self = getpid();
    while (atomic_exchange(lock, self) == self) usleep(20);
}

void unlock_threads(thread_lock *lock) { atomic_store(lock, 0); }
