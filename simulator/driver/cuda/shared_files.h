/*
 * Contents that several processes see: a memfd that holds a label and then the bytes.
 *
 * Every descriptor but the maker's own holds a shared flock, by which the maker can tell whether
 * anything else still refers to the memory.
 */
#pragma once

#include "contents.h"
#include "driver.h"

struct label {
    uint64_t maker, buffer_id, size; /* The maker is a process's serial. */
    int gpu;                         /* As the ledger counts them, or HOST. */
    struct allocation_properties properties;
};

struct shared_file {
    int descriptor;
    struct label *label; /* Where the file is mapped. */
};

/* Moves the contents into a file, unless they are in one. */
CUresult share_contents(struct contents *contents, struct label label);
/* A new descriptor for a shared file that a process has open, or -1. PID 0 is the caller. */
int refer_to_file(int pid, int descriptor);
/* The descriptor stays the caller's. */
CUresult attach_contents(struct contents *contents, int descriptor);
void close_shared_file(struct shared_file *file);

/* Refunds at once if `file` is NULL, and otherwise when nothing else refers to it. */
void refund_when_unshared(const struct shared_file *file, CUdevice device, uint64_t size);
void settle_refunds(void);
