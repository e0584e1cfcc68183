/* The daemon decides when memory moves and how much; this thread only carries that out. An order
 * is finished even if the daemon dies meanwhile, and its result stands in the ledger. */
#include "listener.h"

#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../daemon.h"
#include "../loader.h"
#include "../tenant.h"
#include "move.h"

#define RECONNECT_MS 250

static _Atomic bool started;

/* Held while an order is carried out, so that the driver is not torn down under it. */
static pthread_mutex_t working = PTHREAD_MUTEX_INITIALIZER;

static void forget_listener(void) {
    started = false;
    working = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

IN_FORKED_CHILD(forget_listener)

static void stop_working(void) {
    for (int tries = 0; tries < 1000 && ORIGINAL(pthread_mutex_trylock)(&working); tries++)
        sleep_ms(2);
}

static const char *carry_out(const char *order) {
    char verb[8];
    int64_t bytes, milliseconds;
    if (sscanf(order, "%7s %" SCNd64 " %" SCNd64, verb, &bytes, &milliseconds) != 3) *verb = '\0';
    int64_t deadline = *verb ? now_ns() + milliseconds * 1000000 : 0;
    if (strcmp(verb, "spill") == 0) return move_out(bytes, deadline);
    if (strcmp(verb, "return") == 0) return move_back(bytes, deadline);
    if (strcmp(verb, "prepare") == 0) return prepare(bytes, deadline);
    return "this guard does not know that order";
}

static void *listen_for_orders(void *unused) {
    /* A capture in another thread would otherwise forbid this one to make memory. */
    cuda()->cuThreadExchangeStreamCaptureMode(&(int){CAPTURE_RELAXED});
    for (;; sleep_ms(RECONNECT_MS)) {
        char order[64];
        int connection = daemon_connect();
        bool connected = daemon_send(connection, "orders\n");
        while (connected && daemon_receive(connection, order, sizeof order, INT64_MAX)) {
            pthread_mutex_lock(&working);
            const char *fault = carry_out(order);
            pthread_mutex_unlock(&working);
            connected = daemon_send(connection, "%s\n", fault ? fault : "done");
        }
        daemon_close(connection);
    }
    return unused;
}

void listener_start(void) {
    if (atomic_exchange(&started, true)) return;
    /* The thread inherits a full mask, so that it never takes one of the program's signals. */
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    __typeof__(&pthread_create) create = ORIGINAL(pthread_create);
    if (create && create(&thread, NULL, listen_for_orders, NULL) == 0) atexit(stop_working);
    sigprocmask(SIG_SETMASK, &before, NULL);
}
