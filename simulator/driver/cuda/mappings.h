/* The page tables: which contents lie behind an address, and which GPU may touch them. */
#pragma once

#include "contents.h"
#include "driver.h"

enum right { NO_ACCESS = 0, READ = 1, READ_WRITE = 3 };
enum mapper { BY_ALLOCATOR, BY_MEM_MAP, BY_HOST_ALLOC, BY_HOST_REGISTER, BY_IPC };

struct access {
    struct location location;
    enum right right;
};

static inline bool is_right(enum right right) {
    return right == NO_ACCESS || right == READ || right == READ_WRITE;
}

/* What a cuMemCreate handle stands for. */
struct physical {
    struct object object;
    struct allocation_properties properties;
    CUdevice device;
    uint64_t size, buffer_id;
    int handles, mappings;
    bool is_imported; /* Its maker pays for it. */
    struct contents contents;
};

struct mapping {
    CUdeviceptr start;
    uint64_t size;
    enum mapper mapper;
    CUdevice owner;
    unsigned char rights[MAX_GPUS];
    struct contents *contents, own_contents;
    struct physical *physical; /* With BY_MEM_MAP. It owns the contents. */
    uint64_t recycled_size;    /* How many addresses the allocator may hand out again afterwards. */
    int holds;                 /* Each queued launch of a graph maps the same address. */
    uint64_t buffer_id;
    struct context *context; /* These two may be NULL, and may have been destroyed since. */
    struct pool *pool;
    bool is_managed, syncs_memops;
};

static inline bool is_pinned(const struct mapping *mapping) {
    return mapping && (mapping->mapper == BY_HOST_ALLOC || mapping->mapper == BY_HOST_REGISTER);
}

/* From cuMemAlloc or cuMemAllocPitch. */
static inline bool is_plain(const struct mapping *mapping) {
    return mapping->mapper == BY_ALLOCATOR && mapping->context && !mapping->is_managed;
}

/* With the rest of the allocator's last step. */
static inline uint64_t backed_size(const struct mapping *mapping) {
    return larger(mapping->size, mapping->recycled_size);
}

/* Spans every access that was allowed and may no longer be. The queue checks and empties it. */
extern struct span {
    CUdeviceptr start, end;
} lost_access;
void note_loss(CUdeviceptr start, uint64_t size);

uint64_t new_buffer_id(void);

/* A reservation of addresses is kept like a mapping that has only a start and a size. */
struct mapping *reservation_at(CUdeviceptr address);
void new_reservation(CUdeviceptr start, uint64_t size);
void delete_reservation(struct mapping *reservation);

struct mapping *mapping_at(CUdeviceptr address);
/* With no contents and no rights. NULL if it would overlap another. */
struct mapping *new_mapping(CUdeviceptr start, uint64_t size, enum mapper mapper, CUdevice owner);
void delete_mapping(struct mapping *mapping);
void forget_registrations(const struct context *context);
void set_right(struct mapping *mapping, CUdevice device, enum right right);
/* Memory on the host is open to every GPU, and a GPU's memory to that GPU. */
void grant_usual_rights(struct mapping *mapping);

/* For the driver's own allocators. The memory is fresh at the first hold, and gone at the last. */
struct mapping *hold_memory(CUdeviceptr start, uint64_t size, CUdevice owner);
void let_go_of_memory(CUdeviceptr start);

uint64_t bytes_created_on_host(CUdeviceptr start, CUdeviceptr end);

/* That of its GPU, or else what peer access gives it. */
enum right right_of(const struct context *context, const struct mapping *mapping);
bool kernel_can_reach(CUdeviceptr address, uint64_t size, const struct context *context);
/* A copy may also use the owner's right, and spans several mappings only if cuMemMap made them. */
bool copy_can_reach(CUdeviceptr address, uint64_t size, CUdevice device, enum right right);

/* virtual_memory.c */

bool is_handle(struct physical *physical);
/* With one handle, and not charged. */
struct physical *new_physical(const struct allocation_properties *properties, CUdevice device,
                              uint64_t size, struct contents contents);
