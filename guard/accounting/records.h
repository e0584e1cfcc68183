/* What this process has been charged for, by address or handle, so that a free can give it back. */
#pragma once

#include "accounting/attempt.h"

/* Addresses and handles of different kinds may be the same number. */
enum space {
    ADDRESSES = 1,
    ARRAYS,
    HANDLES,
    MAPPINGS,
    CONTEXTS,
    SPANS,
    GRAPH_PAGES,
    GRAPH_TWINS,
    GRAPHS /* + a GPU */
};

/* The owner of memory that outlives every context. */
enum { NO_CONTEXT = 1 };

struct record {
    uint64_t key;
    uint8_t space;
    uint8_t kind;
    int8_t gpu;
    uint8_t driver; /* the copy that gave out the key; filled in when it is added */
    union {
        uint32_t attachments; /* to a context, by cuCtxAttach */
        bool has_run;         /* a graph */
    };
    int64_t bytes;
    union {
        uint64_t owner; /* the context that it dies with */
        void *details;  /* of a handle, a mapping, a span or a graph */
    };
};

void records_lock(void);
void records_unlock(void);

/* With the lock held. A record's address is good until the next add or remove. */
struct record *records_find(int space, uint64_t key);
bool records_add(struct record record);
void records_remove(struct record *record);

/* Releases the charge of, and removes, what died with a context; with 0, with any on that GPU. */
void records_release_owned(int gpu, uint64_t context);

/* These take the lock themselves. `keep` notes a successful attempt and returns its result. */
CUresult records_keep(const struct attempt *attempt, int space, const void *key, uint64_t owner);

/* For records that are no charge, and only lead to their details. NULL if there is none. */
bool records_put(int space, uint64_t key, void *details);
void *records_get(int space, uint64_t key);
void *records_take(int space, uint64_t key);

/* A free takes its record out before the driver can reuse the address, and settles afterwards. */
struct record records_begin_free(int space, uint64_t key);
CUresult records_end_free(struct record record, CUresult result);

uint64_t current_context(void);
