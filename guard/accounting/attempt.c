#include "accounting/attempt.h"

#include <errno.h>
#include <inttypes.h>

#include "accounting/ledger.h"
#include "accounting/refusals.h"
#include "accounting/sizes.h"
#include "accounting/slots.h"
#include "gate/gate.h"
#include "memory/pools.h"

enum { LONGEST_REASON = 768 };
enum verdict { GO_AHEAD, NO_ROOM, FROZEN, CUTS_INTO_HEADROOM };

/* Memory that is asked for again may fall into other pieces. */
#define PEAK_SLACK (64 * MIB)
static _Atomic int64_t peaks[MAX_GPUS];
static _Atomic bool has_given_way[MAX_GPUS];

static void forget_peaks(void) {
    for (int gpu = 0; gpu < MAX_GPUS; gpu++) {
        peaks[gpu] = 0;
        has_given_way[gpu] = false;
    }
}
IN_FORKED_CHILD(forget_peaks)

void attempts_allow_overflow(int gpu) { has_given_way[gpu] = true; }

static int64_t own_size(int gpu) {
    return ledger_own(gpu, ALLOCATED) + ledger_own(gpu, POOLED) + ledger_own(gpu, SPILLED);
}

/* Growth of a pool is only a reservation: the pool is measured afterwards. */
static enum kind charged_kind(const struct attempt *attempt) {
    return attempt->kind == POOLED ? ALLOCATED : attempt->kind;
}

static int64_t free_afterwards(const struct attempt *attempt, struct usage before) {
    /* Small allocations share pages, and asking the driver would cost more than they do. */
    if (before.total / PAGE == (before.total + attempt->bytes) / PAGE) return HUGE_SIZE;
    const struct gpu_page *page = tenant.gpu_pages[attempt->gpu];
    return (attempt->only_if_easy ? page->free : gpu_free(attempt->gpu)) - attempt->bytes;
}

/* The driver cannot wait for a claim when it loads code or grows stacks, so an owner has borrowers
 * make room before it takes the last of the GPU. What does not fit at all claims once it fails. */
static enum verdict judge_owner(const struct attempt *attempt, struct usage before) {
    const struct gpu_page *page = tenant.gpu_pages[attempt->gpu];
    if (!page->possible_borrowers || attempt->has_asked) return GO_AHEAD;
    int64_t left = free_afterwards(attempt, before);
    return left >= 0 && left < page->headroom ? CUTS_INTO_HEADROOM : GO_AHEAD;
}

static enum verdict judge(struct attempt *attempt, struct usage before) {
    /* Contexts are left out here, so that a program may ask for its whole request in one call.
     * The daemon still takes back no more than the request has room for. */
    int64_t request = share_of(attempt->gpu)->request;
    int64_t rounded = round_up(request, attempt->kind == POOLED ? POOL_STEP : PAGE);
    attempt->within_request =
        before.total < request && before.requested + attempt->bytes <= rounded;
    if (attempt->kind == MANAGED) return GO_AHEAD; /* it takes no GPU memory until touched */
    if (attempt->on_host) return GO_AHEAD;
    if (gpu_is_frozen(attempt->gpu) && !attempt->granted) return FROZEN;
    if (attempt->within_request) return judge_owner(attempt, before);
    int64_t headroom = tenant.gpu_pages[attempt->gpu]->headroom;
    return free_afterwards(attempt, before) >= headroom ? GO_AHEAD : NO_ROOM;
}

/* On GO_AHEAD the ledger stays open until `settle`. */
static enum verdict charge(struct attempt *attempt) {
    attempt->within_request = false;
    if (!ledger_begin()) return NO_ROOM;
    if (attempt->bytes == 0) return GO_AHEAD;
    struct usage before;
    enum verdict verdict = NO_ROOM;
    if (ledger_charge(attempt->gpu, charged_kind(attempt), attempt->bytes, &before)) {
        verdict = judge(attempt, before);
        if (verdict != GO_AHEAD)
            ledger_release(attempt->gpu, charged_kind(attempt), attempt->bytes);
    }
    if (verdict != GO_AHEAD) ledger_end();
    return verdict;
}

static void settle(struct attempt *attempt) {
    int64_t pooled = ledger_own(attempt->gpu, POOLED);
    if (attempt->kind == POOLED) pools_measure(attempt->gpu);
    if (attempt->kind == POOLED || attempt->result != CUDA_SUCCESS)
        ledger_release(attempt->gpu, charged_kind(attempt), attempt->bytes);
    ledger_end();
    if (gate_is_fitted && !attempt->on_host)
        peaks[attempt->gpu] = max(peaks[attempt->gpu], own_size(attempt->gpu));
    /* A graph launch that fails keeps what it got, and the next one needs only the rest. */
    int64_t kept = ledger_own(attempt->gpu, POOLED) - pooled;
    if (attempt->kind == POOLED && kept > 0) attempt->bytes = max(attempt->bytes - kept, POOL_STEP);
}

static bool past_deadline(struct attempt *attempt) {
    return patience_is_over(&attempt->patience, tenant.terms->claim_timeout_ms);
}

static void drop_claim(struct attempt *attempt) {
    if (attempt->claim.number) daemon_hang_up(&attempt->claim);
}

/* Whether the daemon answered. Unless that is `granted`, `reply` has the reason. */
static bool ask(struct attempt *attempt, const char *verb, char *reply, size_t capacity) {
    int stops = attempt->patience.stops;
    attempt->has_asked = true;
    if (!attempt->claim.number) attempt->claim = daemon_connect_at_any_cost();
    attempt->lacks_descriptors = !attempt->claim.number && descriptors_ran_out(errno);
    attempt->is_unheard = !attempt->claim.number && !attempt->lacks_descriptors;
    bool answered =
        daemon_send(&attempt->claim, "%s %d %" PRId64 "\n", verb, attempt->gpu, attempt->bytes) &&
        daemon_receive(&attempt->claim, reply, capacity, &attempt->patience,
                       tenant.terms->claim_timeout_ms);
    if (answered) attempt->granted = after_word(reply, "retry");
    /* A refusal that lay waiting while the process was stopped may be minutes old. */
    if (answered && !attempt->granted && !past_deadline(attempt) && attempt->patience.stops > stops)
        answered = false;
    if (!answered) daemon_hang_up(&attempt->claim);
    return answered;
}

/* The allocation fits, so it goes ahead whatever the answer, and with no daemon too. */
static bool claim_headroom(struct attempt *attempt) {
    char reply[LONGEST_REASON];
    attempt->has_asked = true;
    if (past_deadline(attempt) || !gpu_is_watched(attempt->gpu)) return true;
    if (ask(attempt, "claim", reply, sizeof reply) && !attempt->granted) drop_claim(attempt);
    return true;
}

/* Whether to try again. While the daemon is away, the answer is yes until the deadline. */
static bool claim(struct attempt *attempt) {
    if (past_deadline(attempt)) {
        complain(attempt->lacks_descriptors
                     ? "the GPU is full, and this process has no descriptor left to claim %" PRId64
                       "Mi with: it has too many open files"
                     : "the GPU is full, and the daemon did not free %" PRId64 "Mi in time",
                 attempt->bytes / MIB);
        if (attempt->is_unheard) {
            tenant.ledger_end->unheard[attempt->gpu].last_bytes = attempt->bytes;
            tenant.ledger_end->unheard[attempt->gpu].count++;
        }
        return false;
    }
    char reply[LONGEST_REASON];
    if (!ask(attempt, "claim", reply, sizeof reply)) {
        sleep_us(50000);
        return true;
    }
    if (!attempt->granted) complain("%s", reply);
    return attempt->granted;
}

/* The sum errs on the high side, so it is made exact before anything is refused. */
static bool recount(struct attempt *attempt) {
    if (attempt->recounted || attempt->bytes == 0) return false;
    attempt->recounted = true;
    slots_sweep();
    if (attempt->kind == POOLED) pools_measure(attempt->gpu); /* it counts on their idle memory */
    else pools_trim(attempt->gpu);
    daemon_measure();
    return true;
}

/* A borrower that has not given way has no reason to wait for a daemon that is away. */
static bool ask_for_host_memory(int gpu, int64_t bytes, bool is_owed) {
    struct attempt attempt = {.gpu = gpu, .bytes = bytes};
    char reply[LONGEST_REASON];
    while (!past_deadline(&attempt) && (is_owed || gpu_is_watched(gpu)) &&
           !ask(&attempt, is_owed ? "overflow" : "regrow", reply, sizeof reply) && is_owed)
        sleep_us(50000);
    if (attempt.claim.number && !attempt.granted && is_owed) complain("%s", reply);
    drop_claim(&attempt);
    return attempt.granted;
}

bool attempt_host_memory(int gpu, int64_t bytes) { return ask_for_host_memory(gpu, bytes, true); }

static bool overflow(struct attempt *attempt) {
    int gpu = attempt->gpu;
    if (!attempt->may_overflow || own_size(gpu) + attempt->bytes > peaks[gpu] + PEAK_SLACK ||
        ledger_usage(gpu).total + attempt->bytes > share_of(gpu)->limit)
        return false;
    drop_claim(attempt);
    int64_t room = max(0, gpu_free(gpu) - tenant.gpu_pages[gpu]->headroom);
    attempt->on_host = ask_for_host_memory(gpu, max(0, attempt->bytes - room), has_given_way[gpu]);
    return attempt->on_host;
}

/* A victim goes on leaving after its claim is served, and a neighbour takes a while to exit. */
static bool lacks_only_what_is_coming(const struct attempt *attempt) {
    int gpu = attempt->gpu;
    const struct gpu_page *page = tenant.gpu_pages[gpu];
    if (!page->coming || !gpu_is_watched(gpu) ||
        ledger_usage(gpu).total + attempt->bytes > share_of(gpu)->limit)
        return false;
    int64_t lacking = attempt->bytes + page->headroom - gpu_free(gpu);
    return lacking > 0 && lacking <= page->coming;
}

static bool await_room_to_borrow(struct attempt *attempt) {
    if (!lacks_only_what_is_coming(attempt)) return false;
    while (lacks_only_what_is_coming(attempt) && !past_deadline(attempt)) sleep_us(2000);
    return !past_deadline(attempt);
}

static bool wait_outside(struct attempt *attempt, enum verdict verdict) {
    if (verdict == CUTS_INTO_HEADROOM) return claim_headroom(attempt);
    if (attempt->within_request && attempt->kind != MANAGED)
        return claim(attempt) || overflow(attempt);
    if (verdict != FROZEN) return await_room_to_borrow(attempt) || overflow(attempt);
    while (gpu_is_frozen(attempt->gpu) && !past_deadline(attempt)) sleep_us(2000);
    return !past_deadline(attempt);
}

__attribute__((noinline)) static bool wait_for_room(struct attempt *attempt, enum verdict verdict) {
    if (attempt->only_if_easy || attempt->on_host) return false;
    bool may_claim = attempt->within_request && attempt->kind != MANAGED;
    if (verdict == NO_ROOM && !may_claim && recount(attempt)) return true;
    int depth = gate_step_out();
    bool again = wait_outside(attempt, verdict);
    gate_step_in(depth);
    return again;
}

static bool finish(struct attempt *attempt, CUresult result) {
    attempt->result = result;
    bool has_claim = attempt->claim.number;
    if (has_claim && result == CUDA_SUCCESS) daemon_send(&attempt->claim, "allocated\n");
    if (!has_claim && attempt->recounted && result == CUDA_ERROR_OUT_OF_MEMORY)
        refusal_report(attempt);
    drop_claim(attempt);
    return false;
}

bool attempt_next(struct attempt *attempt) {
    bool first = !attempt->driver_called;
    attempt->driver_called = true;
    if (attempt->gpu == NO_GPU) return first;
    if (attempt->gpu == FOREIGN_GPU) {
        complain("this tenant has no share of the GPU that it tried to use");
        return finish(attempt, CUDA_ERROR_OUT_OF_MEMORY);
    }
    if (!first) {
        settle(attempt);
        if (attempt->result != CUDA_ERROR_OUT_OF_MEMORY || !wait_for_room(attempt, NO_ROOM))
            return finish(attempt, attempt->result);
    }
    for (enum verdict verdict; (verdict = charge(attempt)) != GO_AHEAD;)
        if (!wait_for_room(attempt, verdict)) return finish(attempt, CUDA_ERROR_OUT_OF_MEMORY);
    return true;
}
