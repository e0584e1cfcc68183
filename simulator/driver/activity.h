/* Utilisation. A kernel keeps the GPU busy for the whole of each 20 ms tick in which it runs. */
#pragma once

#include "ledger.h"

#define TICK_US 20000
#define WINDOW_TICKS 50

/* One bit for each tick of the last second, the newest lowest. */
static inline uint64_t recent_ticks(const struct holding *holding, uint64_t tick) {
    uint64_t age = excess(tick, holding->last_tick), window = (UINT64_C(1) << WINDOW_TICKS) - 1;
    return age < WINDOW_TICKS ? (holding->busy_ticks << age) & window : 0;
}

static inline void record_launch(struct holding *holding) {
    uint64_t tick = now_us() / TICK_US;
    holding->busy_ticks = recent_ticks(holding, tick) | 1;
    holding->last_tick = tick;
}

static inline unsigned busy_percent(uint64_t ticks) {
    return __builtin_popcountll(ticks) * 100 / WINDOW_TICKS;
}
