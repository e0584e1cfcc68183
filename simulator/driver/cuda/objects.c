/* A hash table of live objects, so that a stale handle is an error and not a crash. */
#include <stdlib.h>

#include "driver.h"

#define BUCKET_BITS 16
static struct object *buckets[1 << BUCKET_BITS];

static struct object **bucket_of(uint64_t key) {
    return &buckets[key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - BUCKET_BITS)];
}

void *new_object(enum kind kind, uint64_t key, size_t size) {
    struct object *object = calloc(1, size);
    if (!object) abort();
    if (!key) key = (uintptr_t)object;
    *object = (struct object){kind, key, *bucket_of(key)};
    return *bucket_of(key) = object;
}

void *find_object(enum kind kind, uint64_t key) {
    struct object *object = *bucket_of(key);
    while (object && (object->key != key || object->kind != kind)) object = object->next;
    return object;
}

void delete_object(void *doomed) {
    struct object *object = doomed, **link = bucket_of(object->key);
    while (*link != object) link = &(*link)->next;
    *link = object->next;
    free(object);
}

void *search_objects(enum kind kind, bool (*visit)(void *, void *), void *argument) {
    for (size_t i = 0; i < 1 << BUCKET_BITS; i++)
        for (struct object *object = buckets[i], *next; object; object = next) {
            next = object->next;
            if (object->kind == kind && visit(object, argument)) return object;
        }
    return NULL;
}

#define FIRST_ADDRESS UINT64_C(0x100000000000)

/* The real driver hands a freed address out again at once, which callers must survive. */
static CUdeviceptr unused_from = FIRST_ADDRESS, last_freed;
static uint64_t last_freed_size;

CUdeviceptr new_address(uint64_t size, uint64_t alignment) {
    if (size <= last_freed_size && last_freed % alignment == 0) {
        last_freed_size = 0;
        return last_freed;
    }
    CUdeviceptr address = round_up(unused_from, alignment);
    unused_from = address + size;
    return address;
}

void recycle_address(CUdeviceptr address, uint64_t size) {
    last_freed = address;
    last_freed_size = size;
}

bool is_device_address(CUdeviceptr address) {
    return address >= FIRST_ADDRESS && address < unused_from;
}
