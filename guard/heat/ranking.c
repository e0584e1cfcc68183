/* A pointer shows where a kernel starts, and not how far it reads. So a page is the colder the
 * older the marks at or below it are, and the further it lies above them. Coldness counts in pages.
 */
#include "heat/ranking.h"

#include <stdlib.h>

#include "heat/marks.h"
#include "moving/atlas.h"

#define GIB_OF_PAGES (1024 * MIB / PAGE)
#define TICK_OF_AGE (GIB_OF_PAGES * TICK_MS / 1000) /* a second weighs as much as a GiB */
#define NEVER_TOUCHED ((int64_t)1 << 48)
/* An older mark on the way up is probably where another tensor starts. */
enum { PAST_AN_OLDER_MARK = 16 };
/* New memory has no marks yet, and is about to get some. */
enum { NEW_TICKS = 4000 / TICK_MS };

struct ascent {
    int64_t coldness, step;
};

static void weigh(struct ascent *ascent, const struct atlas_page *page, uint64_t address) {
    struct mapping *mapping = page->mapping;
    if (!mapping || (mapping->starts_range && address == mapping->address))
        *ascent = (struct ascent){NEVER_TOUCHED, 1};
    if (!mapping) return;
    ascent->coldness += ascent->step;
    uint32_t touched_at = page->touched_at;
    int64_t own = (int64_t)(heat_clock - touched_at) * TICK_OF_AGE;
    if (touched_at && own <= ascent->coldness) *ascent = (struct ascent){own, 1};
    else if (touched_at && own > ascent->coldness + GIB_OF_PAGES) ascent->step = PAST_AN_OLDER_MARK;
    if (mapping->block->is_pinned) return;
    struct chunk *chunk = &mapping->block->chunks[(address - mapping->address) / CHUNK_SIZE];
    chunk->coldness = min(chunk->coldness, ascent->coldness);
}

static void weigh_all(void) {
    struct ascent ascent = {NEVER_TOUCHED, 1};
    for (uint64_t sheet = 0; sheet < SHEETS; sheet++) {
        const struct atlas_page *pages = atlas_sheets[sheet];
        for (uint64_t i = 0; pages && i < SHEET_PAGES; i++)
            weigh(&ascent, &pages[i], (sheet * SHEET_PAGES + i) * PAGE);
    }
}

static int coldest_first(const void *a, const void *b) {
    int64_t left = (*(struct chunk *const *)a)->coldness;
    int64_t right = (*(struct chunk *const *)b)->coldness;
    return (left < right) - (left > right);
}

struct ranking rank_chunks(int gpu, enum place place) {
    size_t most = 1, count = 0;
    for (struct block *block = blocks_newest(); block; block = block->older) most += block->count;
    struct chunk **chunks = (struct chunk **)calloc(most, sizeof *chunks);
    if (!chunks) return (struct ranking){0};
    for (struct block *block = blocks_newest(); block; block = block->older)
        for (struct chunk *chunk = block->chunks; chunk < block->chunks + block->count; chunk++) {
            chunk->coldness = 2 * NEVER_TOUCHED; /* if it is mapped nowhere */
            if (block->gpu == gpu && !block->is_pinned && chunk->place == place && count < most)
                chunks[count++] = chunk;
        }
    weigh_all();
    qsort((void *)chunks, count, sizeof *chunks, coldest_first);
    return (struct ranking){chunks, count};
}

bool is_far_colder(const struct chunk *on_gpu, const struct chunk *on_host) {
    int64_t age = heat_clock - on_gpu->block->made_at;
    int64_t coldness = age < NEW_TICKS ? 0 : min(on_gpu->coldness, 4 * age * TICK_OF_AGE);
    return coldness > 4 * on_host->coldness + 4 * GIB_OF_PAGES;
}

int64_t misplaced_bytes(int gpu) {
    int64_t misplaced = 0, room = 0;
    blocks_lock();
    struct ranking out = rank_chunks(gpu, ON_GPU), in = rank_chunks(gpu, ON_HOST);
    for (size_t i = 0; in.count--;) {
        const struct chunk *hot = in.chunks[in.count];
        for (; room < hot->size && i < out.count; i++)
            if (is_far_colder(out.chunks[i], hot)) room += out.chunks[i]->size;
        if (room < hot->size) break;
        room -= hot->size;
        misplaced += hot->size;
    }
    blocks_unlock();
    free((void *)out.chunks);
    free((void *)in.chunks);
    return misplaced;
}
