#include "contents.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "shared_files.h"

#define WORD sizeof(uint32_t)
#define PERIOD sizeof(uint64_t) /* Garbage and every memset repeat within it. */
#define BLOCK 4096              /* The shortest repetition that is worth a run. */
#define CACHED (64 * 1024)

struct run {
    uint64_t start, end, skip;
    struct blob *blob;
};

static struct blob *blank_blob(uint64_t size) {
    struct blob *blob = malloc(sizeof *blob + size);
    if (!blob) abort();
    *blob = (struct blob){.references = 1, .size = size};
    return blob;
}

struct blob *new_blob(const void *bytes, uint64_t size) {
    struct blob *blob = blank_blob(size);
    memcpy(blob->bytes, bytes, size);
    return blob;
}

void drop_blob(struct blob *blob) {
    if (blob && !--blob->references) free(blob);
}

static void spell_out(unsigned char *to, uint64_t size, const struct blob *blob, uint64_t skip) {
    skip %= blob->size;
    uint64_t once = smaller(size, blob->size), head = smaller(once, blob->size - skip);
    memcpy(to, blob->bytes + skip, head);
    memcpy(to + head, blob->bytes, once - head);
    for (uint64_t done = once, step = once; done < size; done += step) {
        if (step < CACHED) step = done;
        memcpy(to + done, to, smaller(step, size - done));
    }
}

static void insert_run(struct contents *contents, size_t index, struct run run) {
    struct run *runs = realloc(contents->runs, (contents->count + 1) * sizeof run);
    if (!runs) abort();
    memmove(runs + index + 1, runs + index, (contents->count++ - index) * sizeof run);
    runs[index] = run;
    contents->runs = runs;
}

struct contents fresh_contents(uint64_t size) {
    static uint64_t state;
    if (!state) state = now_us() ^ (uint64_t)getpid() << 40;
    state = state * UINT64_C(6364136223846793005) + 1;
    uint64_t garbage = (state ^ state >> 32) | UINT64_C(0x8080808080808080);
    struct contents contents = {0};
    insert_run(&contents, 0, (struct run){0, size, 0, new_blob(&garbage, sizeof garbage)});
    return contents;
}

void drop_contents(struct contents *contents) {
    for (size_t i = 0; i < contents->count; i++) drop_blob(contents->runs[i].blob);
    free(contents->runs);
    if (contents->file) close_shared_file(contents->file);
}

/* The index of the run that holds that byte, or the count for the end. */
static size_t index_at(const struct contents *contents, uint64_t at) {
    size_t low = 0, high = contents->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (contents->runs[middle].end <= at) low = middle + 1;
        else high = middle;
    }
    return low;
}

/* What is left of a run from that byte on. */
static struct run run_from(const struct contents *contents, uint64_t at) {
    struct run run = contents->runs[index_at(contents, at)];
    return (struct run){at, run.end, run.skip + at - run.start, run.blob};
}

/* Makes a run start at that byte, and returns its index. */
static size_t split(struct contents *contents, uint64_t at) {
    size_t index = index_at(contents, at);
    if (index == contents->count || contents->runs[index].start == at) return index;
    struct run rest = run_from(contents, at);
    rest.blob->references++;
    contents->runs[index].end = at;
    insert_run(contents, index + 1, rest);
    return index + 1;
}

void fill_contents(struct contents *to, uint64_t at, uint64_t size, struct blob *blob,
                   uint64_t skip) {
    if (to->host_memory) return spell_out(to->host_memory + at, size, blob, skip);
    blob->references++;
    size_t first = split(to, at), end = split(to, at + size);
    for (size_t i = first; i < end; i++) drop_blob(to->runs[i].blob);
    to->runs[first] = (struct run){at, at + size, skip, blob};
    memmove(to->runs + first + 1, to->runs + end, (to->count - end) * sizeof *to->runs);
    to->count -= end - first - 1;
}

/* How many bytes from the start, in whole blocks, repeat the first few. */
static uint64_t repeating(const unsigned char *bytes, uint64_t size) {
    if (size < BLOCK || memcmp(bytes, bytes + PERIOD, BLOCK - PERIOD)) return 0;
    uint64_t length = BLOCK;
    while (size - length >= BLOCK && !memcmp(bytes, bytes + length, BLOCK)) length += BLOCK;
    return length;
}

/* How many bytes come before the first block that repeats. */
static uint64_t varying(const unsigned char *bytes, uint64_t size) {
    uint64_t length = 0;
    while (length < size && !repeating(bytes + length, smaller(BLOCK, size - length)))
        length += BLOCK;
    return smaller(length, size);
}

static void take_in(struct contents *to, uint64_t at, const unsigned char *bytes, uint64_t size) {
    for (uint64_t done = 0, piece; done < size; done += piece) {
        uint64_t repeated = repeating(bytes + done, size - done);
        piece = repeated ? repeated : varying(bytes + done, size - done);
        struct blob *blob = new_blob(bytes + done, repeated ? PERIOD : piece);
        fill_contents(to, at + done, piece, blob, 0);
        drop_blob(blob);
    }
}

struct contents *snapshot(void *bytes, uint64_t size) {
    struct contents *contents = malloc(sizeof *contents);
    if (!contents) abort();
    *contents = fresh_contents(size);
    take_in(contents, 0, bytes, size);
    return contents;
}

void copy_contents(struct contents *to, uint64_t at, const struct contents *from, uint64_t from_at,
                   uint64_t size) {
    if (from->host_memory) {
        if (to->host_memory) memmove(to->host_memory + at, from->host_memory + from_at, size);
        else take_in(to, at, from->host_memory + from_at, size);
        return;
    }
    for (uint64_t done = 0, piece; done < size; done += piece) {
        struct run run = run_from(from, from_at + done);
        piece = smaller(size - done, run.end - run.start);
        fill_contents(to, at + done, piece, run.blob, run.skip);
    }
}

static void add_in_place(unsigned char *bytes, uint64_t size, uint32_t amount) {
    for (uint64_t at = 0; at < size; at += WORD) {
        uint32_t word;
        memcpy(&word, bytes + at, WORD);
        word += amount;
        memcpy(bytes + at, &word, WORD);
    }
}

void add_to_words(struct contents *contents, uint64_t at, uint64_t size, uint32_t amount) {
    if (contents->host_memory) return add_in_place(contents->host_memory + at, size, amount);
    for (uint64_t end = at + size, piece; at < end; at += piece) {
        struct run run = run_from(contents, at);
        /* A word that lies across runs is a piece by itself. */
        piece = larger(WORD, (smaller(run.end, end) - at) / WORD * WORD);
        struct blob *sum = blank_blob(larger(WORD, smaller(piece, run.blob->size)));
        copy_contents(&(struct contents){.host_memory = sum->bytes}, 0, contents, at, sum->size);
        add_in_place(sum->bytes, sum->size, amount);
        fill_contents(contents, at, piece, sum, 0);
        drop_blob(sum);
    }
}
