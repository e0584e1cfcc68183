#include "gate/turns.h"

#include "gate/beacons.h"
#include "gate/gate.h"
#include "gate/timesheet.h"
#include "gate/trails.h"
#include "threads.h"

#define NS_PER_US (NS_PER_MS / 1000)
#define LONGEST_REST_NS (5 * NS_PER_MS)
#define BEACON_NS (50 * NS_PER_MS)
#define UNSEEN_NS (500 * NS_PER_MS)
/* Work that has not come to a latch by then is waiting for something else. */
#define LONGEST_OVERRUN_NS (500 * NS_PER_MS)
/* However the others' requests add up, a process that has been held so long may start something. */
#define LONGEST_HOLD_NS (800 * NS_PER_MS)
#define GLIMPSE_NS (2 * NS_PER_MS)
#define CHANGE_NS NS_PER_MS
#define GOOD_CONDUCT_NS (2000 * NS_PER_MS)
enum { NOBODY = -1 };

static struct view {
    struct lock lock;
    bool has_keeper, is_shut;
    bool has_paused; /* its work has run out at least once */
    bool is_timed;   /* a turn that is not urgent is another's, so overruns matter */
    _Atomic int64_t looked_at;
    _Atomic enum latching latching;
    int64_t judged_at, round, shut_at;
    int64_t held_for, open_for;
    int64_t went_over_at; /* its own turn, with work left */
    enum standing standing;
    int count, own, leader;
    struct place {
        uint32_t seat;
        int64_t start, left;
    } places[MAX_TURNS];
} views[MAX_GPUS];

static void forget_views(void) {
    for (int gpu = 0; gpu < MAX_GPUS; gpu++)
        if (views[gpu].judged_at || views[gpu].has_keeper) views[gpu] = (struct view){0};
}
IN_FORKED_CHILD(forget_views)

/* Without a daemon nobody evens out long kernels, and each turn is as long as its request. */
static void begin_round(struct view *view, int gpu, int64_t now) {
    const struct gpu_page *page = tenant.gpu_pages[gpu];
    view->round = now / ROUND_NS * ROUND_NS;
    view->own = NOBODY;
    view->is_timed = false;
    for (view->count = 0; view->count < MAX_TURNS; view->count++) {
        union {
            uint64_t word;
            struct turn turn;
        } read = {page->turns[view->count]};
        if (!read.turn.seat) break;
        int64_t length = now < page->turns_until ? read.turn.length : read.turn.requested;
        view->places[view->count] = (struct place){
            read.turn.seat, view->round + read.turn.start * TURN_UNIT_NS, length * TURN_UNIT_NS};
        if (read.turn.seat == time_share_of(gpu)->seat) view->own = view->count;
        else view->is_timed |= view->count >= (int)page->urgent_turns;
    }
}

static void settle_up(struct view *view, int gpu, int64_t now) {
    int64_t from = max(view->judged_at, now - ROUND_NS),
            time = now - from; /* it may have stopped */
    if (view->standing != IDLE) {
        timesheet_enter(gpu, view->standing, view->leader, from, now);
        if (view->leader != NOBODY) view->places[view->leader].left -= time;
    }
    bool gave_way = view->standing != IDLE && view->leader != NOBODY && view->leader != view->own;
    if (view->is_shut && gave_way) view->held_for += time;
    if (!view->is_shut) view->open_for += time;
    if (view->open_for >= GLIMPSE_NS) view->held_for = view->open_for = 0;
    view->judged_at = now;
    if (now >= view->round + ROUND_NS) begin_round(view, gpu, now);
}

static bool is_due(const struct place *place, int64_t now) {
    return place->left > 0 && now >= place->start;
}

static int find_leader(const struct view *view, int gpu, bool wants_turn, int64_t now) {
    for (int i = 0; i < view->count; i++)
        if (is_due(&view->places[i], now) &&
            ((i == view->own && wants_turn) || beacons_are_lit(gpu, view->places[i].seat, now)))
            return i;
    return NOBODY;
}

static bool is_near_change_of_round(const struct view *view) {
    int64_t into = view->judged_at - view->round;
    return view->count && (into < CHANGE_NS || into > ROUND_NS - CHANGE_NS);
}

static void set_latches(struct view *view, int gpu, bool is_shut) {
    if (is_shut == view->is_shut) return;
    view->is_shut = is_shut;
    view->shut_at = view->judged_at;
    if (view->latching != LATCHED_AND_TIMED)
        latches_presume_reached(gpu, view->latching == LATCHED);
    latches_set(gpu, !is_shut);
}

static enum standing standing_of(const struct view *view, int gpu, bool gives_way) {
    bool is_running = !view->is_shut || (view->judged_at - view->shut_at < LONGEST_OVERRUN_NS &&
                                         !latches_are_reached(gpu));
    if (!is_running) return HELD_BACK;
    if (gives_way) return OVERRUNNING;
    return view->leader == NOBODY ? SHARING : FIRST;
}

/* A latch costs each kernel a little, which an urgent tenant is spared while it keeps to its turn.
 */
static enum latching latching_of(const struct view *view, int gpu) {
    if (time_share_of(gpu)->limit) return LATCHED_AND_TIMED;
    if (view->count == (view->own != NOBODY)) return UNLATCHED;
    if (view->own == 0 && tenant.gpu_pages[gpu]->urgent_turns && view->has_paused &&
        view->judged_at - view->went_over_at > GOOD_CONDUCT_NS)
        return UNLATCHED;
    return view->is_timed ? LATCHED_AND_TIMED : LATCHED;
}

static int64_t time_to_rest(const struct view *view, int gpu) {
    int64_t now = view->judged_at, rest = min(LONGEST_REST_NS, view->round + ROUND_NS - now);
    for (const struct place *place = view->places; place < view->places + view->count; place++)
        if (place->start > now) rest = min(rest, place->start - now);
    if (view->is_shut && now < view->round + CHANGE_NS) rest = view->round + CHANGE_NS - now;
    if (view->leader != NOBODY) rest = min(rest, view->places[view->leader].left);
    if (view->is_shut && view->standing != HELD_BACK)
        rest = min(rest, (now - view->shut_at) / 8 + 50 * NS_PER_US);
    if (!view->is_shut && view->held_for > LONGEST_HOLD_NS) rest = min(rest, GLIMPSE_NS);
    int64_t to_limit = timesheet_time_left(gpu, view->standing, view->round);
    return to_limit > 0 ? min(rest, to_limit) : rest;
}

int64_t turns_judge(int gpu) {
    struct view *view = &views[gpu];
    lock(&view->lock);
    int64_t now = now_ns();
    settle_up(view, gpu, now);
    bool has_work = trails_are_busy(gpu) && now - view->looked_at < UNSEEN_NS;
    bool is_at_limit = timesheet_time_left(gpu, FIRST, view->round) < NS_PER_US;
    bool has_turn = view->own != NOBODY && is_due(&view->places[view->own], now);
    bool wants_turn = has_work && has_turn && !is_at_limit;
    bool is_news = beacon_light(gpu, wants_turn ? now + BEACON_NS : 0, now);
    view->leader = find_leader(view, gpu, wants_turn, now);
    bool gives_way = view->leader != NOBODY && view->leader != view->own;
    /* Beacons are lit anew at each round, and a long kernel must not slip in before that. */
    bool lingers = view->is_shut && view->leader == NOBODY && is_near_change_of_round(view);
    bool is_held = is_at_limit || ((gives_way || lingers) && view->held_for <= LONGEST_HOLD_NS);
    /* An owner may be waiting for a move, which begins when the queued work is done. */
    set_latches(view, gpu, is_held && view->has_keeper && !gate_is_draining());
    view->has_paused |= !has_work && view->standing != IDLE;
    if (has_work && !has_turn) view->went_over_at = now;
    if (view->standing == IDLE && view->is_shut) latches_presume_reached(gpu, true);
    view->standing = has_work ? standing_of(view, gpu, gives_way) : IDLE;
    view->latching = latching_of(view, gpu);
    int64_t rest = time_to_rest(view, gpu);
    unlock(&view->lock);
    if (is_news) word_wake(&tenant.gpu_pages[gpu]->bell);
    return rest;
}

void turns_note_keeper(int gpu) {
    lock(&views[gpu].lock);
    views[gpu].has_keeper = true;
    unlock(&views[gpu].lock);
}

bool turns_relieve_keeper(int gpu) {
    struct view *view = &views[gpu];
    lock(&view->lock);
    bool is_idle = !trails_are_busy(gpu);
    if (is_idle) view->has_keeper = false;
    if (is_idle) set_latches(view, gpu, false);
    unlock(&view->lock);
    return is_idle;
}

void turns_note_look(int gpu) { views[gpu].looked_at = now_ns(); }

enum latching turns_latching(int gpu) { return views[gpu].latching; }
