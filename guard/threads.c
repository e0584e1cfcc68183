#include "threads.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "loading/loader.h"

bool thread_start(void *(*run)(void *), void *argument) {
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    __typeof__(&pthread_create) create = FIRST(pthread_create);
    bool is_started = create && create(&thread, NULL, run, argument) == 0;
    sigprocmask(SIG_SETMASK, &before, NULL);
    if (is_started) FIRST(pthread_detach)(thread);
    return is_started;
}

void thread_be_punctual(void) { prctl(PR_SET_TIMERSLACK, 1000L, 0L, 0L, 0L); }

void word_await(const _Atomic uint32_t *word, uint32_t value, int64_t nanoseconds) {
    struct timespec timeout = {nanoseconds / (1000 * NS_PER_MS), nanoseconds % (1000 * NS_PER_MS)};
    syscall(SYS_futex, word, FUTEX_WAIT, value, &timeout);
}

void word_wake(const _Atomic uint32_t *word) { syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX); }
