#include "gate/beacons.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "accounting/daemon.h"
#include "accounting/tenant.h"

enum { ANSWER_MS = 200, REST_MS = 100 };

typedef _Atomic int64_t beacon;

struct list {
    size_t count;
    struct entry {
        uint32_t seat;
        beacon *beacon;
    } *entries;
};

static struct skyline {
    struct lock lock;
    beacon *own;
    struct list all;
    uint32_t daemon, edition; /* that those two came from */
    int64_t asked_at;
} skylines[MAX_GPUS];

static void forget_beacons(void) {
    for (int gpu = 0; gpu < MAX_GPUS; gpu++)
        if (skylines[gpu].asked_at) skylines[gpu] = (struct skyline){0};
}
IN_FORKED_CHILD(forget_beacons)

bool beacon_light(int gpu, int64_t until, int64_t now) {
    struct skyline *skyline = &skylines[gpu];
    lock(&skyline->lock);
    bool is_news = skyline->own && (atomic_exchange(skyline->own, until) > now) != (until > now);
    unlock(&skyline->lock);
    return is_news;
}

bool beacons_are_lit(int gpu, uint32_t seat, int64_t now) {
    struct skyline *skyline = &skylines[gpu];
    bool is_lit = false;
    lock(&skyline->lock);
    for (size_t i = 0; i < skyline->all.count && !is_lit; i++)
        is_lit = skyline->all.entries[i].seat == seat && *skyline->all.entries[i].beacon > now;
    unlock(&skyline->lock);
    return is_lit;
}

/* Closes the file. */
static beacon *map(int file, int protection) {
    void *page = mmap(NULL, sizeof(beacon), protection, MAP_SHARED, file, 0);
    close(file);
    if (page == MAP_FAILED) return NULL;
    madvise(page, sizeof(beacon), MADV_DONTFORK);
    return page;
}

static int receive(const struct descriptor *connection, int *files, int most, uint16_t *seats) {
    daemon_await(connection, ANSWER_MS);
    if (!descriptor_is_intact(connection)) return 0;
    return descriptors_receive(connection->number, files, most, seats, most * sizeof *seats, 0);
}

/* The daemon seals the file once it is mapped here, and only then shows it to others. */
static bool fetch_own(int gpu) {
    struct descriptor connection = daemon_connect();
    int file;
    beacon *own = NULL;
    if (daemon_send(&connection, "beacon %d\n", gpu) &&
        receive(&connection, &file, 1, &(uint16_t){0}))
        own = map(file, PROT_READ | PROT_WRITE);
    bool is_shown = own && daemon_send(&connection, "allocated\n");
    if (is_shown) {
        daemon_await(&connection, ANSWER_MS);
        lock(&skylines[gpu].lock);
        beacon *former = skylines[gpu].own;
        skylines[gpu].own = own;
        unlock(&skylines[gpu].lock);
        own = former;
    }
    daemon_hang_up(&connection);
    if (own) munmap((void *)own, sizeof *own);
    return is_shown;
}

static void add(struct list *list, uint32_t seat, int file) {
    struct entry *entries = realloc(list->entries, (list->count + 1) * sizeof *entries);
    if (entries) list->entries = entries;
    beacon *theirs = map(file, PROT_READ);
    if (theirs && entries) entries[list->count++] = (struct entry){seat, theirs};
    else if (theirs) munmap((void *)theirs, sizeof *theirs);
}

/* They come in messages of so many seats, with a file for each. A seat of 0 is the end. */
static bool fetch_all(int gpu) {
    struct descriptor connection = daemon_connect();
    struct list list = {0};
    bool is_whole = false, goes_on = daemon_send(&connection, "beacons %d\n", gpu);
    while (goes_on) {
        int files[MOST_ENCLOSED];
        uint16_t seats[MOST_ENCLOSED];
        for (int i = 0; i < MOST_ENCLOSED; i++) seats[i] = UINT16_MAX;
        int count = receive(&connection, files, MOST_ENCLOSED, seats);
        for (int i = 0; i < count; i++) add(&list, seats[i], files[i]);
        goes_on = count == MOST_ENCLOSED;
        is_whole = !goes_on && !seats[count];
    }
    daemon_hang_up(&connection);
    if (is_whole) {
        lock(&skylines[gpu].lock);
        struct list former = skylines[gpu].all;
        skylines[gpu].all = list;
        unlock(&skylines[gpu].lock);
        list = former;
    }
    while (list.count--) munmap((void *)list.entries[list.count].beacon, sizeof(beacon));
    free(list.entries);
    return is_whole;
}

void beacons_refresh(int gpu, bool needs_its_own) {
    struct skyline *skyline = &skylines[gpu];
    const struct gpu_page *page = tenant.gpu_pages[gpu];
    uint32_t daemon = page->daemon;
    needs_its_own &= skyline->daemon != daemon;
    if (!needs_its_own && skyline->edition == page->beacons_edition) return;
    int64_t now = now_ns();
    if (now > page->turns_until || now - skyline->asked_at < REST_MS * NS_PER_MS) return;
    skyline->asked_at = now;
    if (needs_its_own && fetch_own(gpu)) skyline->daemon = daemon;
    uint32_t edition = page->beacons_edition;
    if (fetch_all(gpu)) skyline->edition = edition;
}
