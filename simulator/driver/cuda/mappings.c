#include "mappings.h"

#include <search.h>
#include <stdlib.h>

static void *mappings, *reservations;
struct span lost_access;

void note_loss(CUdeviceptr start, uint64_t size) {
    lost_access.start = lost_access.end ? smaller(lost_access.start, start) : start;
    lost_access.end = larger(lost_access.end, start + size);
}

/* Ranges that overlap count as equal. */
static int compare(const void *left, const void *right) {
    const struct mapping *a = left, *b = right;
    if (a->start < b->start) return b->start - a->start < a->size ? 0 : -1;
    return a->start - b->start < b->size ? 0 : 1;
}

static struct mapping *find_in(void **tree, CUdeviceptr start, uint64_t size) {
    struct mapping **found = tfind(&(struct mapping){.start = start, .size = size}, tree, compare);
    return found ? *found : NULL;
}

static struct mapping *add_to(void **tree, CUdeviceptr start, uint64_t size) {
    struct mapping *mapping = malloc(sizeof *mapping);
    if (!mapping) abort();
    *mapping = (struct mapping){.start = start, .size = size};
    if (!tsearch(mapping, tree, compare)) abort();
    return mapping;
}

uint64_t new_buffer_id(void) {
    static uint64_t last;
    return ++last;
}

struct mapping *reservation_at(CUdeviceptr address) { return find_in(&reservations, address, 1); }

void new_reservation(CUdeviceptr start, uint64_t size) { add_to(&reservations, start, size); }

void delete_reservation(struct mapping *reservation) {
    tdelete(reservation, &reservations, compare);
    free(reservation);
}

static struct mapping *overlapping(CUdeviceptr start, uint64_t size) {
    return find_in(&mappings, start, size);
}

struct mapping *mapping_at(CUdeviceptr address) { return overlapping(address, 1); }

struct mapping *new_mapping(CUdeviceptr start, uint64_t size, enum mapper mapper, CUdevice owner) {
    if (overlapping(start, size)) return NULL;
    struct mapping *mapping = add_to(&mappings, start, size);
    mapping->mapper = mapper;
    mapping->owner = owner;
    mapping->contents = &mapping->own_contents;
    mapping->buffer_id = new_buffer_id();
    return mapping;
}

void delete_mapping(struct mapping *mapping) {
    tdelete(mapping, &mappings, compare);
    drop_contents(&mapping->own_contents);
    note_loss(mapping->start, mapping->size);
    free(mapping);
}

void set_right(struct mapping *mapping, CUdevice device, enum right right) {
    if (right < mapping->rights[device]) note_loss(mapping->start, mapping->size);
    mapping->rights[device] = right;
}

void grant_usual_rights(struct mapping *mapping) {
    for (CUdevice device = 0; device < devices.count; device++)
        if (mapping->owner == HOST || mapping->owner == device)
            set_right(mapping, device, READ_WRITE);
}

struct mapping *hold_memory(CUdeviceptr start, uint64_t size, CUdevice owner) {
    struct mapping *mapping = overlapping(start, size);
    if (!mapping) {
        mapping = new_mapping(start, size, BY_ALLOCATOR, owner);
        mapping->own_contents = fresh_contents(size);
        grant_usual_rights(mapping);
    }
    mapping->holds++;
    return mapping;
}

void let_go_of_memory(CUdeviceptr start) {
    struct mapping *mapping = mapping_at(start);
    if (!mapping || mapping->mapper != BY_ALLOCATOR || --mapping->holds) return;
    if (mapping->recycled_size) recycle_address(start, mapping->recycled_size);
    delete_mapping(mapping);
}

uint64_t bytes_created_on_host(CUdeviceptr start, CUdeviceptr end) {
    const struct mapping *mapping = start < end ? overlapping(start, end - start) : NULL;
    if (!mapping) return 0;
    CUdeviceptr low = larger(start, mapping->start);
    CUdeviceptr high = smaller(end, mapping->start + mapping->size);
    uint64_t own = mapping->physical && mapping->owner == HOST ? high - low : 0;
    return bytes_created_on_host(start, low) + own + bytes_created_on_host(high, end);
}

static uint64_t left_in(const struct mapping *mapping, CUdeviceptr address) {
    return mapping->start + mapping->size - address;
}

enum right right_of(const struct context *context, const struct mapping *mapping) {
    if (is_plain(mapping) && has_peer(context, mapping->context)) return READ_WRITE;
    return mapping->rights[context->device];
}

bool kernel_can_reach(CUdeviceptr address, uint64_t size, const struct context *context) {
    for (uint64_t done = 0; done < size;) {
        const struct mapping *mapping = mapping_at(address + done);
        if (!mapping || right_of(context, mapping) != READ_WRITE) return false;
        done += left_in(mapping, address + done);
    }
    return true;
}

bool copy_can_reach(CUdeviceptr address, uint64_t size, CUdevice device, enum right right) {
    for (uint64_t done = 0; done < size;) {
        const struct mapping *mapping = mapping_at(address + done);
        if (!mapping) return false;
        enum right owners = mapping->owner == HOST ? NO_ACCESS : mapping->rights[mapping->owner];
        if (larger(mapping->rights[device], owners) < right) return false;
        uint64_t left = left_in(mapping, address + done);
        if (mapping->mapper != BY_MEM_MAP && (done || left < size)) return false;
        done += left;
    }
    return true;
}

static const struct context *sought;
static struct mapping *registration;

static void seek(const void *node, UNUSED VISIT visit, UNUSED int depth) {
    struct mapping *mapping = *(struct mapping *const *)node;
    if (mapping->mapper == BY_HOST_REGISTER && mapping->context == sought) registration = mapping;
}

void forget_registrations(const struct context *context) {
    for (sought = context; registration = NULL, twalk(mappings, seek), registration;)
        delete_mapping(registration);
}
