/* What lies at each page of the addresses that blocks are mapped to. It is read with no lock. */
#pragma once

#include "moving/blocks.h"

enum { SHEET_PAGES = 1 << 13, SHEETS = 1 << 14 }; /* 48 bits of address */

struct atlas_page {
    struct mapping *_Atomic mapping;
    _Atomic uint32_t touched_at; /* by the clock of heat; 0 for never */
};

extern struct atlas_page *_Atomic atlas_sheets[SHEETS];

/* NULL unless a block is mapped there. */
static inline struct atlas_page *atlas_page(uint64_t address) {
    uint64_t number = address / PAGE;
    if (number / SHEET_PAGES >= SHEETS) return NULL;
    struct atlas_page *sheet = atlas_sheets[number / SHEET_PAGES];
    return sheet && sheet[number % SHEET_PAGES].mapping ? &sheet[number % SHEET_PAGES] : NULL;
}

static inline struct mapping *mapping_at(uint64_t address) {
    struct atlas_page *page = atlas_page(address);
    return page ? page->mapping : NULL;
}

bool atlas_make_room(CUdeviceptr address, int64_t size);

/* With the blocks' lock held. */
void atlas_add(struct mapping *mapping);
void atlas_remove(struct mapping *mapping);
