/*
 * The bytes of one physical allocation, kept as runs that repeat a blob. A memset of any size is
 * one run, and a copy shares its source's blobs, so only bytes that came from the host take room,
 * and of those only the ones that do not repeat.
 */
#pragma once

#include "../support.h"

/* Never changed once shared. One that a run repeats is a whole number of words long. */
struct blob {
    uint64_t references, size;
    unsigned char bytes[];
};

struct contents {
    unsigned char *host_memory; /* The program's own bytes or a file's, in place of runs. */
    struct shared_file *file;   /* Once it is shared with other processes. */
    struct run *runs;           /* In order, and without gaps. */
    size_t count;
};

struct blob *new_blob(const void *bytes, uint64_t size);
void drop_blob(struct blob *blob);

/* Garbage: no byte is zero, and it differs from one allocation to the next. */
struct contents fresh_contents(uint64_t size);
/* The program's bytes as they are now. The caller drops and frees it. */
struct contents *snapshot(void *bytes, uint64_t size);
void drop_contents(struct contents *contents);

/* Repeats `blob` over the range, starting `skip` bytes into it. */
void fill_contents(struct contents *to, uint64_t at, uint64_t size, struct blob *blob,
                   uint64_t skip);
void copy_contents(struct contents *to, uint64_t at, const struct contents *from, uint64_t from_at,
                   uint64_t size);
void add_to_words(struct contents *contents, uint64_t at, uint64_t size, uint32_t amount);
