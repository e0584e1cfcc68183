/* What one piece of queued work does to memory. Its addresses are looked up as it runs. */
#pragma once

#include "contents.h"
#include "driver.h"

enum operation_kind { WAIT, EMPTY_KERNEL, ADD_KERNEL, FILL, COPY, FREE, RECORD, WRITE_VALUE, AWAIT_VALUE };

struct shape {
    unsigned grid[3], block[3], shared_bytes;
};

/* A kernel as the program launched it. */
struct launch {
    void *function;
    struct shape shape;
    struct arguments { /* Of add_slowly, laid out as the kernel takes them. */
        uint64_t address, size;
        uint32_t amount, milliseconds;
    } arguments;
};

struct operation {
    enum operation_kind kind;
    CUdeviceptr to, from; /* With RECORD, `to` is the event. */
    uint64_t size;
    uint32_t word; /* What FILL repeats, what ADD_KERNEL adds, a value, or the number of a RECORD. */
    unsigned width; /* Of the elements of a FILL. */
    struct launch launch;
    bool to_pageable, from_pageable; /* Host memory that the driver was never told of. */
    struct contents *staged; /* A pageable source as it was at the call. The queue drops it. */
};

static inline bool is_kernel(const struct operation *operation) {
    return operation->kind == EMPTY_KERNEL || operation->kind == ADD_KERNEL;
}

#define NEVER (UINT64_C(1) << 62)

bool is_value_there(const struct operation *operation);
/* With the GPU to itself. A wait for a value that is not there takes NEVER. */
uint64_t duration_us(const struct operation *operation);
bool can_perform(const struct operation *operation, const struct context *context);
/* Only what can be performed. */
void perform(const struct operation *operation, uint64_t time);
