/* Pauses the process and moves its chunks. One thread at a time has the turn for that. */
#pragma once

#include "moving/blocks.h"

void move_take_turn(void);
bool move_try_to_take_turn(void);
void move_end_turn(void);

/* The rest is for the thread that has the turn, outside of the gate. Each function that returns
 * text returns NULL, or why it stopped short. What it has moved by then stays moved. */

struct order {
    int gpu;
    int64_t bytes, deadline;
    struct staging *staging;
};

const char *move_out(const struct order *order);  /* at least that much, coldest first */
const char *move_back(const struct order *order); /* at most that much, hottest first */
const char *move_swap(const struct order *order); /* hot for cold, up to that much */

/* All that can move, on every GPU, unless that is more than the order's bytes. The process stays
 * paused until the second brings it back. */
const char *move_hold(const struct order *order);
const char *move_wake(const struct order *order);

/* Each of those leaves the process paused, so that the next order finds it so. */
const char *move_pause(int64_t deadline);
bool move_is_paused(void);

/* Does the next part of what is left to do, and at last lets the process go on. */
enum progress { NOTHING_LEFT, MORE_TO_DO, WAITING };
enum progress move_go_on(void);

/* Moves the coldest chunks out until the GPU has room for that much. Fails sooner than have more
 * than that on the host for it. */
bool move_make_room(int gpu, int64_t bytes);
