#include "gate/keepers.h"

#include <stdlib.h>

#include "gate/beacons.h"
#include "gate/trails.h"
#include "gate/turns.h"
#include "threads.h"

/* They end by themselves, and so keep no process alive. */
#define IDLE_NS (2000 * NS_PER_MS)
#define SHORTEST_REST_NS 20000 /* anybody can ring the bell */

/* The others wait for an urgent tenant's beacon to go out. Another's outlasts a short gap between
 * two steps, in which a long kernel could slip in. */
static const struct pace {
    int microseconds, quiet_looks;
} URGENT = {100, 1}, USUAL = {250, 2};

static struct post {
    struct lock lock;
    bool has_keeper, has_lookout;
    _Atomic uint32_t rousings;
} posts[MAX_GPUS];

static void forget_posts(void) {
    for (int gpu = 0; gpu < MAX_GPUS; gpu++) posts[gpu] = (struct post){0};
}
IN_FORKED_CHILD(forget_posts)

/* Returns false, with the post's lock held, if no work has come for long. */
static bool await_work(struct post *post) {
    int gpu = (int)(post - posts);
    for (int64_t end = now_ns() + IDLE_NS;;) {
        uint32_t rousings = post->rousings;
        if (trails_are_busy(gpu)) return true;
        int64_t left = end - now_ns();
        if (left > 0) {
            word_await(&post->rousings, rousings, left);
            continue;
        }
        lock(&post->lock);
        if (!trails_are_busy(gpu)) return false;
        unlock(&post->lock);
    }
}

static void *keep(void *argument) {
    struct post *post = argument;
    int gpu = (int)(post - posts);
    thread_be_punctual();
    for (;;) {
        while (await_work(post)) {
            int64_t began = now_ns();
            word_await(&tenant.gpu_pages[gpu]->bell, 0, turns_judge(gpu));
            if (now_ns() - began < SHORTEST_REST_NS) sleep_us(SHORTEST_REST_NS / 1000);
        }
        bool is_relieved = turns_relieve_keeper(gpu);
        post->has_keeper = !is_relieved;
        unlock(&post->lock);
        if (is_relieved) return NULL;
    }
}

static void *look_out(void *argument) {
    struct post *post = argument;
    int gpu = (int)(post - posts);
    const struct time_share *share = time_share_of(gpu);
    thread_be_punctual();
    while (await_work(post)) {
        struct pace pace = share->is_urgent ? URGENT : USUAL;
        beacons_refresh(gpu, share->request);
        sleep_us(pace.microseconds);
        trails_look(gpu, pace.quiet_looks);
        turns_note_look(gpu);
        if (!trails_are_busy(gpu)) turns_judge(gpu);
    }
    post->has_lookout = false;
    unlock(&post->lock);
    return NULL;
}

void keepers_rouse(int gpu) {
    static _Atomic bool has_begun;
    struct post *post = &posts[gpu];
    /* So that the driver is not torn down under a question. */
    if (!has_begun && !atomic_exchange(&has_begun, true)) (void)atexit(trails_pause);
    turns_note_look(gpu);
    lock(&post->lock);
    if (!post->has_lookout) post->has_lookout = thread_start(look_out, post);
    if (!post->has_keeper && post->has_lookout && (post->has_keeper = thread_start(keep, post)))
        turns_note_keeper(gpu);
    unlock(&post->lock);
    turns_judge(gpu);
    post->rousings++;
    word_wake(&post->rousings);
}
