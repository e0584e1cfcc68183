/* The daemon decides when memory moves and how much; this thread only carries that out. An order
 * is finished even if the daemon dies meanwhile, and its result stands in the ledger. */
#include "memory/orders.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "accounting/daemon.h"
#include "loading/drivers.h"
#include "loading/loader.h"
#include "memory/move.h"

/* How soon a daemon that is back is called, or a connection that the program closed is replaced. */
enum { LOOK_MS = 250 };

static _Atomic bool has_started;
static _Atomic enum { IDLE, WORKING, EXITING } state;
static struct descriptor connection;

static void forget_thread(void) {
    has_started = false;
    state = IDLE;
    descriptor_close(&connection); /* or the daemon would take the parent to live on */
}
IN_FORKED_CHILD(forget_thread)

static bool leave_idle(int to) {
    __typeof__(+state) idle = IDLE;
    return atomic_compare_exchange_strong(&state, &idle, to);
}

/* So that the driver is not torn down under an order. */
static void stop_working(void) {
    for (int tries = 0; tries < 1000 && !leave_idle(EXITING) && state != EXITING; tries++)
        sleep_us(2000);
}

static const struct {
    const char *verb;
    const char *(*carry_out)(int64_t bytes, int64_t deadline);
} orders[] = {{"spill", move_out}, {"return", move_back}, {"prepare", move_prepare}};

static const char *carry_out(const char *order) {
    for (size_t i = 0; i < sizeof orders / sizeof *orders; i++) {
        const char *numbers = after_word(order, orders[i].verb);
        if (!numbers) continue;
        char *middle, *end;
        int64_t bytes = strtoll(numbers, &middle, 10), milliseconds = strtoll(middle, &end, 10);
        if (end == middle) break;
        if (!leave_idle(WORKING)) return "the process is exiting";
        const char *fault = orders[i].carry_out(bytes, now_ns() + milliseconds * NS_PER_MS);
        state = IDLE;
        return fault;
    }
    return "this guard does not know that order";
}

/* A program may end by ending all of its threads, and this one must not keep it alive. An ended
 * main thread is still listed, but has no working folder. */
static bool is_last_thread(void) {
    enum { FOLDERS_OWN_LINKS = 2 };
    struct stat threads;
    char folder;
    return readlink("/proc/self/cwd", &folder, 1) < 0 && errno == ENOENT &&
           stat("/proc/self/task", &threads) == 0 && threads.st_nlink == FOLDERS_OWN_LINKS + 2;
}

/* An order that the daemon has given up on, as when the process was stopped, is not begun. */
static bool take_an_order(void) {
    char order[128];
    enum tidings tidings = daemon_await(&connection, LOOK_MS);
    if (tidings != A_MESSAGE) return tidings == SILENCE;
    if (!daemon_receive(&connection, order, sizeof order, &(struct patience){0}, LOOK_MS))
        return false;
    const char *fault = carry_out(order);
    return daemon_send(&connection, "%s\n", fault ? fault : "done");
}

static void *take_orders(void *driver) {
    current_driver = driver;
    /* A capture in another thread would otherwise forbid this one to make memory. */
    real()->cuThreadExchangeStreamCaptureMode(&(int){CU_STREAM_CAPTURE_MODE_RELAXED});
    for (; !is_last_thread(); sleep_us(LOOK_MS * 1000)) {
        connection = daemon_connect();
        bool is_connected = daemon_send(&connection, "orders\n");
        while (is_connected && !is_last_thread()) is_connected = take_an_order();
        daemon_hang_up(&connection);
    }
    return NULL;
}

void orders_listen(void) {
    if (atomic_exchange(&has_started, true)) return;
    drivers_keep_current_loaded();
    /* The thread inherits a full mask, so that it never takes one of the program's signals. */
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    __typeof__(&pthread_create) create = FIRST(pthread_create);
    if (create && create(&thread, NULL, take_orders, current_driver) == 0)
        (void)atexit(stop_working);
    else has_started = false;
    sigprocmask(SIG_SETMASK, &before, NULL);
}
