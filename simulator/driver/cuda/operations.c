#include "operations.h"

#include "mappings.h"

/* Long enough that a caller who forgets to wait is usually caught, and short enough for tests. */
#define LATENCY_US 100
#define BYTES_PER_US MIB

/* NULL unless it lies in pinned host memory. */
static _Atomic uint32_t *value_of(const struct operation *operation) {
    return is_pinned(mapping_at(operation->to)) ? (_Atomic uint32_t *)operation->to : NULL;
}

bool is_value_there(const struct operation *operation) {
    return !value_of(operation) || *value_of(operation) == operation->word;
}

uint64_t duration_us(const struct operation *operation) {
    switch (operation->kind) {
    case ADD_KERNEL:
        return LATENCY_US + operation->launch.arguments.milliseconds * UINT64_C(1000);
    case AWAIT_VALUE: return is_value_there(operation) ? 0 : NEVER;
    case FILL:
    case COPY: return LATENCY_US + operation->size / BYTES_PER_US;
    default: return 0;
    }
}

bool can_perform(const struct operation *operation, const struct context *context) {
    uint64_t size = operation->size;
    if (operation->kind == ADD_KERNEL)
        return operation->to % sizeof operation->word == 0 &&
               kernel_can_reach(operation->to, size, context);
    if (operation->kind == WRITE_VALUE || operation->kind == AWAIT_VALUE)
        return value_of(operation);
    if (operation->kind != FILL && operation->kind != COPY) return true;
    CUdevice device = context->device;
    bool reads = operation->kind == COPY && !operation->from_pageable;
    return (!reads || copy_can_reach(operation->from, size, device, READ)) &&
           (operation->to_pageable || copy_can_reach(operation->to, size, device, READ_WRITE));
}

/* As much of a range as lies in one allocation. */
struct piece {
    struct contents *contents;
    uint64_t at, size;
};

/* `pageable` is NULL for a mapped address, and otherwise room to describe the program's memory. */
static struct piece piece_at(CUdeviceptr address, uint64_t most, struct contents *pageable) {
    if (pageable) {
        *pageable = (struct contents){.host_memory = (unsigned char *)address};
        return (struct piece){pageable, 0, most};
    }
    const struct mapping *mapping = mapping_at(address);
    uint64_t at = address - mapping->start;
    return (struct piece){mapping->contents, at, smaller(most, mapping->size - at)};
}

/* Does one piece, which starts `done` bytes into the operation, and returns its size. */
static uint64_t write_piece(const struct operation *operation, uint64_t done) {
    struct contents target, source;
    struct piece to = piece_at(operation->to + done, operation->size - done,
                               operation->to_pageable ? &target : NULL);
    if (operation->kind == ADD_KERNEL) {
        add_to_words(to.contents, to.at, to.size, operation->word);
    } else if (operation->kind == FILL) {
        struct blob *pattern = new_blob(&operation->word, sizeof operation->word);
        fill_contents(to.contents, to.at, to.size, pattern, done);
        drop_blob(pattern);
    } else if (operation->staged) {
        copy_contents(to.contents, to.at, operation->staged, done, to.size);
    } else {
        struct piece from =
            piece_at(operation->from + done, to.size, operation->from_pageable ? &source : NULL);
        copy_contents(to.contents, to.at, from.contents, from.at, from.size);
        return from.size;
    }
    return to.size;
}

void perform(const struct operation *operation, uint64_t time) {
    if (operation->kind == FREE) let_go_of_memory(operation->to);
    if (operation->kind == WRITE_VALUE && value_of(operation))
        *value_of(operation) = operation->word;
    if (operation->kind == RECORD) stamp_event(operation->to, operation->word, time);
    for (uint64_t done = 0; done < operation->size;) done += write_piece(operation, done);
}
