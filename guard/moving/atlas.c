#include "moving/atlas.h"

#include <stdlib.h>

struct atlas_page *_Atomic atlas_sheets[SHEETS];
static _Atomic bool has_sheets;

static void forget_sheets(void) {
    for (size_t i = 0; has_sheets && i < SHEETS; i++)
        if (atlas_sheets[i]) atlas_sheets[i] = NULL;
}
IN_FORKED_CHILD(forget_sheets)

bool atlas_make_room(CUdeviceptr address, int64_t size) {
    uint64_t last = (address + size - 1) / PAGE / SHEET_PAGES;
    has_sheets = true;
    for (uint64_t i = address / PAGE / SHEET_PAGES; i <= last && last < SHEETS; i++) {
        if (atlas_sheets[i]) continue;
        struct atlas_page *none = NULL, *sheet = calloc(SHEET_PAGES, sizeof *sheet);
        if (!sheet) return false;
        if (!atomic_compare_exchange_strong(&atlas_sheets[i], &none, sheet)) free(sheet);
    }
    return last < SHEETS;
}

static struct atlas_page *page_of(const struct mapping *mapping, int64_t offset) {
    uint64_t number = (mapping->address + offset) / PAGE;
    return &atlas_sheets[number / SHEET_PAGES][number % SHEET_PAGES];
}

void atlas_add(struct mapping *mapping) {
    for (int64_t at = 0; at < mapping->size; at += PAGE) {
        atomic_store_explicit(&page_of(mapping, at)->touched_at, 0, memory_order_relaxed);
        atomic_store_explicit(&page_of(mapping, at)->mapping, mapping, memory_order_release);
    }
}

/* Another thread may have mapped the same addresses by now. */
void atlas_remove(struct mapping *mapping) {
    for (int64_t at = 0; at < mapping->size; at += PAGE)
        if (page_of(mapping, at)->mapping == mapping)
            atomic_store_explicit(&page_of(mapping, at)->mapping, NULL, memory_order_release);
}
