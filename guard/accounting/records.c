/* An open-addressed hash table, so that the cost of a call does not grow with live allocations. */
#include "accounting/records.h"

#include <stdlib.h>
#include <string.h>

#include "accounting/ledger.h"

static struct lock table_lock;
static struct record *table;
static size_t capacity, count;

static void forget_records(void) {
    table_lock = (struct lock){0};
    table = NULL; /* not freed: another thread may have been replacing it */
    capacity = count = 0;
}
IN_FORKED_CHILD(forget_records)

void records_lock(void) { lock(&table_lock); }
void records_unlock(void) { unlock(&table_lock); }

static size_t home(uint64_t key) {
    return (key * 0x9E3779B97F4A7C15) >> (__builtin_clzll(capacity) + 1);
}

static struct record *probe(int space, uint64_t key, uint8_t driver) {
    size_t i = home(key);
    while (table[i].space &&
           (table[i].key != key || table[i].space != space || table[i].driver != driver))
        i = (i + 1) & (capacity - 1);
    return &table[i];
}

struct record *records_find(int space, uint64_t key) {
    struct record *record = count ? probe(space, key, current_driver->number) : NULL;
    return record && record->space ? record : NULL;
}

static bool grow(void) {
    size_t old_capacity = capacity, new_capacity = capacity ? 2 * capacity : 256;
    struct record *old = table, *larger = calloc(new_capacity, sizeof *larger);
    if (!larger) return false;
    table = larger;
    capacity = new_capacity;
    for (size_t i = 0; i < old_capacity; i++)
        if (old[i].space) *probe(old[i].space, old[i].key, old[i].driver) = old[i];
    free(old);
    return true;
}

bool records_add(struct record record) {
    if (2 * count >= capacity && !grow()) return false;
    record.driver = current_driver->number;
    struct record *place = probe(record.space, record.key, record.driver);
    if (place->space) return false;
    *place = record;
    count++;
    return true;
}

void records_remove(struct record *record) {
    size_t mask = capacity - 1, gap = (size_t)(record - table);
    for (size_t i = (gap + 1) & mask; table[i].space; i = (i + 1) & mask) {
        if (((i - home(table[i].key)) & mask) < ((i - gap) & mask)) continue;
        table[gap] = table[i];
        gap = i;
    }
    table[gap].space = 0;
    count--;
}

void records_release_owned(int gpu, uint64_t context) {
    for (size_t i = 0; i < capacity;) {
        struct record *record = &table[i];
        if ((record->space == ADDRESSES || record->space == ARRAYS) && record->gpu == gpu &&
            (context ? record->owner == context : record->owner != NO_CONTEXT)) {
            ledger_release(gpu, record->kind, record->bytes);
            records_remove(record); /* which may move another one here */
        } else {
            i++;
        }
    }
}

/* A charge that has no record could never be released; NVML will still count the memory. */
static void add_or_release(struct record record) {
    records_lock();
    bool added = records_add(record);
    records_unlock();
    if (!added) ledger_release(record.gpu, record.kind, record.bytes);
}

CUresult records_keep(const struct attempt *attempt, int space, const void *key, uint64_t owner) {
    if (attempt->result != CUDA_SUCCESS || attempt->gpu < 0) return attempt->result;
    struct record record = {.space = space,
                            .kind = attempt->kind,
                            .gpu = (int8_t)attempt->gpu,
                            .bytes = attempt->bytes,
                            .owner = owner};
    memcpy(&record.key, key, sizeof record.key);
    add_or_release(record);
    return CUDA_SUCCESS;
}

bool records_put(int space, uint64_t key, void *details) {
    records_lock();
    bool is_added = records_add((struct record){.key = key, .space = space, .details = details});
    records_unlock();
    return is_added;
}

static void *details_of(int space, uint64_t key, bool take) {
    records_lock();
    struct record *record = records_find(space, key);
    void *details = record ? record->details : NULL;
    if (record && take) records_remove(record);
    records_unlock();
    return details;
}

void *records_get(int space, uint64_t key) { return details_of(space, key, false); }
void *records_take(int space, uint64_t key) { return details_of(space, key, true); }

struct record records_begin_free(int space, uint64_t key) {
    struct record taken = {0};
    records_lock();
    struct record *record = records_find(space, key);
    if (record) {
        taken = *record;
        records_remove(record);
    }
    records_unlock();
    if (taken.space) ledger_begin();
    return taken;
}

CUresult records_end_free(struct record record, CUresult result) {
    if (!record.space) return result;
    if (result == CUDA_SUCCESS) ledger_release(record.gpu, record.kind, record.bytes);
    else add_or_release(record);
    ledger_end();
    return result;
}

uint64_t current_context(void) {
    CUcontext context = NULL;
    real()->cuCtxGetCurrent(&context);
    return (uintptr_t)context;
}
