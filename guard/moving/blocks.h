/* GPU memory that is made of chunks, each of which can move behind the same addresses. Only a
 * tenant with MAY_SPILL has any. Hooks change blocks from inside the gate, and the mover while it
 * is closed. */
#pragma once

#include "accounting/attempt.h"

#define CHUNK_SIZE (32 * MIB)

enum place { ON_GPU, ON_HOST, STAGED /* copied out, and mapped nowhere */ };

struct chunk {
    struct block *block;
    CUhandle handle;
    int64_t offset, size;
    enum place place;
    bool is_held;     /* a suspension has moved it */
    int64_t coldness; /* as of the last ranking */
};

/* What the program sees as one allocation, or one handle. */
struct block {
    int gpu;
    int64_t size;
    struct allocation_properties properties;
    uint64_t number;  /* never reused */
    uint32_t made_at; /* by the clock of heat */
    bool is_pinned;   /* something that the gate cannot hold reaches its pages */
    struct mapping *mappings;
    struct block *older, *newer;
    size_t count;
    struct chunk chunks[];
};

/* What each device may do with a mapping, as CU_MEM_ACCESS flags. */
struct rights {
    uint8_t of[MAX_GPUS];
};

struct range {
    CUdeviceptr address;
    size_t size;
};

enum origin { MAPPED_BY_PROGRAM, PLAIN, FROM_POOL };

struct mapping {
    struct block *block;
    CUdeviceptr address;
    int64_t size, offset; /* all of the block, unless that is pinned */
    struct rights rights;
    enum origin origin;
    void *owner;       /* its region or segment */
    bool starts_range; /* no kernel reads on into it from below */
    struct mapping *next;
};

/* Whether the current driver makes blocks. Only one copy of it in a process does. */
bool blocks_may_be_made(void);
struct driver *blocks_driver(void);

/* For memory that the program takes for plain. */
struct allocation_properties block_properties(int gpu);

/* Within an attempt that has charged its size as ALLOCATED. */
CUresult block_create(struct block **made, const struct attempt *attempt,
                      const struct allocation_properties *properties);

/* It stays where it is from now on. `retire` also leaves all of it charged as ALLOCATED. */
void block_pin(struct block *block, bool is_pinned);
void block_retire(struct block *block);

/* Once it is retired, and has no mapping. */
void block_destroy(struct block *block);

/* Maps it as the mapping says. `forget` is for after the driver has unmapped it. */
CUresult mapping_make(struct mapping *mapping);
void mapping_forget(struct mapping *mapping);
void mapping_remove(struct mapping *mapping);

/* Gives those rights to a range of a mapping. */
CUresult rights_apply(const struct rights *rights, CUdeviceptr address, int64_t size);
/* To the first mapping of each block, if it is chosen. */
void mappings_give_rights(const struct rights *rights,
                          bool (*is_chosen)(const struct mapping *mapping, const void *data),
                          const void *data);
/* False if one of them is not for a device. */
bool rights_change(struct rights *rights, const struct access *changes, size_t count);

/* Moves the chunk's bytes between the accounts. */
void chunk_set_place(struct chunk *chunk, enum place place);
CUresult chunk_create_memory(const struct chunk *chunk, enum place place, CUhandle *handle);

/* For a walk over all blocks and mappings while the gate is open. */
void blocks_lock(void);
void blocks_unlock(void);
struct block *blocks_newest(void);
