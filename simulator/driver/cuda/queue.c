#include "queue.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

#include "../activity.h"
#include "mappings.h"

#define MAX_QUEUED 1024
#define LONGEST_NAP_US 2000
#define POLL_US 200 /* While it waits for a value, or shares a GPU. */
#define SILENCE_US 20000

/* Weak, so that the library needs nothing but libc where glibc still has a libpthread. */
#pragma weak pthread_create

struct work {
    uint64_t serial;
    struct position position;
    struct operation operation;
    int ahead;        /* How many that it must follow have not ended. It runs at 0. */
    uint64_t ends_at; /* Once it runs, and if it has the GPU to itself from `slowed_to` on. */
    uint64_t slowed_to;
    struct work *next;
};

static struct work *oldest;
static int count;
static uint64_t last_serial;
static bool has_thread, must_poll;

#define EACH_WORK(each) for (struct work *each = oldest; each; each = each->next)

static bool must_follow(struct position position, const struct work *earlier) {
    struct position other = earlier->position;
    if (position.awaited == earlier->serial) return true;
    if (position.context != other.context) return false;
    if (position.ordering == WHOLE_CONTEXT || position.stream == other.stream) return true;
    if (position.ordering == NON_BLOCKING || other.ordering == NON_BLOCKING) return false;
    return position.ordering == LEGACY || other.ordering == LEGACY;
}

/* A fault ends all of its context's work. */
static void check_memory(const struct work *work, uint64_t time) {
    struct context *context = work->position.context;
    if (context->fault || can_perform(&work->operation, context)) return;
    context->fault = CUDA_ERROR_ILLEGAL_ADDRESS;
    EACH_WORK(other)
        if (other->position.context == context) other->ends_at = smaller(other->ends_at, time);
}

static bool may_be_lost(CUdeviceptr address, uint64_t size) {
    return address < lost_access.end && excess(lost_access.start, address) < size;
}

static void check_running_work(uint64_t time) {
    if (!lost_access.end) return;
    EACH_WORK(work) {
        const struct operation *its = &work->operation;
        if (!work->ahead && (may_be_lost(its->to, its->size) || may_be_lost(its->from, its->size)))
            check_memory(work, time);
    }
    lost_access = (struct span){0};
}

static void start(struct work *work, uint64_t time) {
    work->ends_at = time + (work->position.context->fault ? 0 : duration_us(&work->operation));
    work->slowed_to = time;
    check_memory(work, time);
}

static void end(struct work *work) {
    if (!work->position.context->fault || work->operation.kind == FREE)
        perform(&work->operation, work->ends_at);
    struct work **link = &oldest;
    while (*link != work) link = &(*link)->next;
    *link = work->next;
    self->queued = --count;
    check_running_work(work->ends_at);
    for (struct work *later = work->next; later; later = later->next)
        if (must_follow(later->position, work) && !--later->ahead) start(later, work->ends_at);
    if (work->operation.staged) drop_contents(work->operation.staged);
    free(work->operation.staged);
    free(work);
}

static struct work *next_to_end(void) {
    struct work *next = NULL;
    EACH_WORK(work)
        if (!work->ahead && (!next || work->ends_at < next->ends_at)) next = work;
    return next;
}

static int gpu_of(const struct work *work) { return devices.gpus[work->position.context->device]; }

static int rivals_on(int gpu, uint64_t now) {
    int rivals = 0;
    EACH_PROCESS(other) rivals += other != self && other->gpus[gpu].runs_until > now;
    return rivals;
}

/* The processes that have a kernel running on a GPU share it evenly. */
static void slow_down(struct work *work, uint64_t now) {
    uint64_t left = excess(work->ends_at, work->slowed_to), time = excess(now, work->slowed_to);
    if (!left || !time) return;
    uint64_t sharers = 1 + rivals_on(gpu_of(work), now);
    must_poll |= sharers > 1;
    if (left * sharers <= time) work->ends_at = work->slowed_to += left * sharers;
    else work->ends_at = (work->slowed_to = now) + left - time / sharers;
}

static struct work *next_due(uint64_t now) {
    EACH_WORK(work) {
        if (work->ahead) continue;
        if (work->operation.kind == ADD_KERNEL) slow_down(work, now);
        if (work->ends_at >= NEVER && is_value_there(&work->operation)) work->ends_at = now;
        must_poll |= work->ends_at >= NEVER;
    }
    struct work *next = next_to_end();
    return next && next->ends_at <= now ? next : NULL;
}

static void tell_of_kernels(uint64_t now) {
    uint32_t gpus = 0;
    EACH_WORK(work) {
        if (work->ahead || !is_kernel(&work->operation)) continue;
        record_launch(&self->gpus[gpu_of(work)]);
        gpus |= UINT32_C(1) << gpu_of(work);
    }
    for (uint64_t gpu = 0; gpu < ledger->gpu_count; gpu++)
        self->gpus[gpu].runs_until = gpus >> gpu & 1 ? now + SILENCE_US : 0;
}

void catch_up(void) {
    if (!oldest) {
        lost_access = (struct span){0};
        return;
    }
    uint64_t now = now_us();
    check_running_work(now);
    must_poll = false;
    for (struct work *work; (work = next_due(now));) end(work);
    tell_of_kernels(now);
}

uint64_t enqueue(struct position position, struct operation operation) {
    struct work *work = malloc(sizeof *work), **link = &oldest;
    if (!work) abort();
    *work = (struct work){.serial = ++last_serial, .position = position, .operation = operation};
    for (; *link; link = &(*link)->next) work->ahead += must_follow(position, *link);
    *link = work;
    self->queued = ++count;
    if (!work->ahead) start(work, now_us());
    catch_up();
    return last_serial;
}

/* Only while there is work. */
static uint64_t nap_us(void) {
    return smaller(must_poll ? POLL_US : LONGEST_NAP_US, excess(next_to_end()->ends_at, now_us()));
}

static void *keep_up(void *unused) {
    lock_calls();
    for (catch_up(); oldest; catch_up()) {
        uint64_t nap = nap_us();
        unlock_calls();
        sleep_us(nap);
        lock_calls();
    }
    has_thread = false;
    unlock_calls();
    return unused;
}

static bool start_thread(void) {
    pthread_t thread;
    pthread_attr_t detached;
    pthread_attr_init(&detached);
    pthread_attr_setdetachstate(&detached, PTHREAD_CREATE_DETACHED);
    /* It inherits a full mask, so that it takes none of the program's signals. */
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    bool is_started = pthread_create && pthread_create(&thread, &detached, keep_up, NULL) == 0;
    sigprocmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&detached);
    return is_started;
}

void keep_up_in_background(void) {
    /* If no thread can be had, the work still advances at every call. */
    if (oldest && !has_thread) has_thread = start_thread();
}

bool is_queue_empty(void) { return !oldest; }

static bool is_clear_up_to(struct position position, uint64_t serial) {
    EACH_WORK(work)
        if (work->serial <= serial && must_follow(position, work)) return false;
    return true;
}

bool is_clear(struct position position) { return is_clear_up_to(position, last_serial); }

void wait_until_clear(struct position position) {
    for (uint64_t serial = last_serial; !is_clear_up_to(position, serial);) pause_call(nap_us());
}

void wait_for_room(void) {
    while (count > MAX_QUEUED) pause_call(nap_us());
}
