#include "gate/timesheet.h"

/* The limit is kept as a time up to which the tenant's use is paid for. It may run in a round that
 * ends after that, so what a long kernel takes too much comes off the next rounds. */
#define LONGEST_DEBT_NS (100000 * NS_PER_MS) /* more than any kernel is charged */

/* In thousandths: how much of the GPU the tenant has meanwhile. */
static int64_t part_of(int gpu, enum standing standing) {
    if (standing == OVERRUNNING) return 500;
    bool is_current = now_ns() < tenant.gpu_pages[gpu]->turns_until;
    return standing == SHARING && is_current ? max(1, time_share_of(gpu)->shared_part) : 1000;
}

/* Returns the value before. */
static int64_t raise_to(_Atomic int64_t *value, int64_t floor) {
    int64_t before = *value;
    while (before < floor && !atomic_compare_exchange_weak(value, &before, floor)) {}
    return before;
}

void timesheet_enter(int gpu, enum standing standing, int place, int64_t from, int64_t to) {
    struct timesheet *sheet = timesheet_of(gpu);
    int64_t entered_until = raise_to(&sheet->entered_until[standing], to);
    int64_t time = to - min(to, max(from, entered_until)), limit = time_share_of(gpu)->limit;
    sheet->times[standing] += time;
    if (standing == OVERRUNNING) sheet->overran[place % OVERRUN_PLACES] += time;
    if (!limit || standing == HELD_BACK) return;
    raise_to(&sheet->paid_until, from / ROUND_NS * ROUND_NS);
    sheet->paid_until += time * part_of(gpu, standing) / 10 / limit;
}

int64_t timesheet_time_left(int gpu, enum standing standing, int64_t round) {
    int64_t limit = time_share_of(gpu)->limit;
    if (!limit) return ROUND_NS;
    int64_t paid_until = max(round, min(timesheet_of(gpu)->paid_until, round + LONGEST_DEBT_NS));
    return (round + ROUND_NS - paid_until) * limit * 10 / part_of(gpu, standing);
}
