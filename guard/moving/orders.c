/* The daemon decides when memory moves and how much; this thread only carries that out. An order
 * is finished even if the daemon dies meanwhile, and its result stands in the ledger. */
#include "moving/orders.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "accounting/daemon.h"
#include "accounting/ledger.h"
#include "gate/captures.h"
#include "gate/gate.h"
#include "heat/marks.h"
#include "heat/ranking.h"
#include "memory/pools.h"
#include "moving/arenas.h"
#include "moving/ipc.h"
#include "moving/move.h"
#include "moving/regions.h"
#include "moving/staging.h"
#include "threads.h"

static _Atomic bool has_started;
static _Atomic enum { RESTING, WORKING, EXITING } state;
static struct descriptor connection;

static void forget_thread(void) {
    has_started = false;
    state = RESTING;
    descriptor_close(&connection); /* or the daemon would take the parent to live on */
}
IN_FORKED_CHILD(forget_thread)

static bool stop_resting(int to) {
    __typeof__(+state) resting = RESTING;
    return atomic_compare_exchange_strong(&state, &resting, to);
}

/* So that the driver is not torn down under an order. The program's last calls would wait for a
 * pause to end anyway. */
static void stop_working(void) {
    for (int tries = 0; tries < 1000 && !stop_resting(EXITING) && state != EXITING;
         tries += !move_is_paused())
        sleep_us(2000);
}

/* The thread keeps the turn for as long as it keeps the process paused. */
static bool begin_work(bool may_wait) {
    if (state == WORKING) return true;
    if (may_wait) move_take_turn();
    else if (!move_try_to_take_turn()) return false;
    if (blocks_driver()) current_driver = blocks_driver();
    if (stop_resting(WORKING)) return true;
    move_end_turn();
    return false;
}

static enum progress go_on(void) {
    enum progress progress = state == WORKING ? move_go_on() : NOTHING_LEFT;
    if (state == WORKING && progress == NOTHING_LEFT) {
        state = RESTING;
        move_end_turn();
    }
    return progress;
}

static const char *trim(const struct order *order) {
    pools_give_way(order->gpu);
    return NULL;
}

static const struct {
    const char *verb;
    const char *(*carry_out)(const struct order *order);
} orders[] = {{"trim", trim},      {"spill", move_out}, {"return", move_back},
              {"swap", move_swap}, {"hold", move_hold}, {"wake", move_wake}};

static const char *carry_out(const char *line, struct staging *staging) {
    for (size_t i = 0; i < sizeof orders / sizeof *orders; i++) {
        char *rest = (char *)after_word(line, orders[i].verb);
        if (!rest || !(gate_is_fitted || orders[i].carry_out == trim)) continue;
        struct order order = {.bytes = strtoll(rest, &rest, 10), .staging = staging};
        order.deadline = now_ns() + strtoll(rest, &rest, 10) * NS_PER_MS;
        order.gpu = (int)strtol(rest, &rest, 10);
        if (order.gpu < 0 || order.gpu >= gpu_count()) break;
        if (!begin_work(true)) return "the process is exiting";
        ledger_begin();
        const char *fault = orders[i].carry_out(&order);
        ledger_end();
        return fault;
    }
    return "this guard does not know that order";
}

static void tick(void) {
    heat_tick();
    if (!gate_is_fitted || move_is_paused() || !begin_work(false)) return;
    arenas_tick();
    regions_free_waiting();
    for (int gpu = 0; gpu < gpu_count(); gpu++)
        *ledger_note(gpu, MISPLACED) = ledger_own(gpu, SPILLED) ? misplaced_bytes(gpu) : 0;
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
    char line[128];
    enum tidings tidings = daemon_await(&connection, 0);
    if (tidings != A_MESSAGE) return tidings == SILENCE;
    struct staging staging;
    staging_receive(&staging, connection.number);
    bool is_whole = daemon_receive(&connection, line, sizeof line, &(struct patience){0}, TICK_MS);
    const char *fault = is_whole ? carry_out(line, &staging) : NULL;
    bool is_answered = is_whole && daemon_send(&connection, "%s\n", fault ? fault : "done");
    staging_close(&staging);
    return is_answered;
}

static void call_daemon(void) {
    connection = daemon_connect();
    if (!daemon_send(&connection, "orders\n")) daemon_hang_up(&connection);
}

static void attend(int milliseconds) {
    struct pollfd watched[] = {{.fd = connection.number ?: -1, .events = POLLIN},
                               {.fd = ipc_listener(), .events = POLLIN}};
    poll(watched, 2, milliseconds);
    if (connection.number && !take_an_order()) daemon_hang_up(&connection);
    if (watched[1].revents && begin_work(true)) ipc_serve();
    else if (watched[1].revents) sleep_us(TICK_MS * 1000);
}

/* Each tick also calls a daemon that is back, or replaces a connection that the program closed. */
static void *take_orders(void *driver) {
    current_driver = driver;
    captures_relax(); /* a capture in another thread would otherwise forbid much to this one */
    for (int64_t next_tick = 0;;) {
        if (now_ns() >= next_tick) {
            if (is_last_thread()) break;
            if (!connection.number) call_daemon();
            tick();
            next_tick = now_ns() + TICK_MS * NS_PER_MS;
        }
        attend(go_on() == MORE_TO_DO ? 0 : (int)max(0, (next_tick - now_ns()) / NS_PER_MS + 1));
    }
    daemon_hang_up(&connection);
    return NULL;
}

void orders_listen(void) {
    if (has_started || atomic_exchange(&has_started, true)) return;
    drivers_keep_current_loaded();
    if (thread_start(take_orders, current_driver)) (void)atexit(stop_working);
    else has_started = false;
}
