#include "shared_files.h"

#include <fcntl.h>
#include <linux/memfd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FILE_NAME "simulated-gpu-memory"
#define LABEL_ROOM 4096
#define PROC_PATH_SIZE 64

/* As in the ledger, syscall() stands in for wrappers that glibc 2.17 has in libpthread too. */

static struct refund_due {
    int descriptor;
    CUdevice device;
    uint64_t size;
    struct refund_due *next;
} *refunds_due;

static int duplicate(int descriptor) { return syscall(SYS_fcntl, descriptor, F_DUPFD_CLOEXEC, 0); }

/* Takes the descriptor over, even if it fails. */
static CUresult map_file(struct contents *contents, int descriptor, uint64_t length) {
    REQUIRE(descriptor >= 0, OPERATING_SYSTEM);
    void *memory = MAP_FAILED;
    if (ftruncate(descriptor, length) == 0)
        memory = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (memory == MAP_FAILED) {
        syscall(SYS_close, descriptor);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    struct shared_file *file = malloc(sizeof *file);
    if (!file) abort();
    *file = (struct shared_file){descriptor, memory};
    unsigned char *bytes = (unsigned char *)memory + LABEL_ROOM;
    *contents = (struct contents){.host_memory = bytes, .file = file};
    return CUDA_SUCCESS;
}

CUresult share_contents(struct contents *contents, struct label label) {
    if (contents->file) return CUDA_SUCCESS;
    struct contents moved;
    int descriptor = syscall(SYS_memfd_create, FILE_NAME, MFD_CLOEXEC);
    TRY(map_file(&moved, descriptor, LABEL_ROOM + label.size));
    *moved.file->label = label;
    copy_contents(&moved, 0, contents, 0, label.size);
    drop_contents(contents);
    *contents = moved;
    return CUDA_SUCCESS;
}

/* Writes the descriptor's path. False if it stands for anything but a shared file. */
static bool find_file(char path[PROC_PATH_SIZE], int pid, int descriptor) {
    if (pid) snprintf(path, PROC_PATH_SIZE, "/proc/%d/fd/%d", pid, descriptor);
    else snprintf(path, PROC_PATH_SIZE, "/proc/self/fd/%d", descriptor);
    char target[sizeof "/memfd:" FILE_NAME] = "";
    return readlink(path, target, sizeof target - 1) > 0 && !strcmp(target, "/memfd:" FILE_NAME);
}

int refer_to_file(int pid, int descriptor) {
    char path[PROC_PATH_SIZE];
    if (!find_file(path, pid, descriptor)) return -1;
    int reference = syscall(SYS_openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC);
    if (reference < 0 || flock(reference, LOCK_SH | LOCK_NB) == 0) return reference;
    syscall(SYS_close, reference);
    return -1;
}

CUresult attach_contents(struct contents *contents, int descriptor) {
    char path[PROC_PATH_SIZE];
    REQUIRE(find_file(path, 0, descriptor), INVALID_VALUE);
    long length = syscall(SYS_lseek, descriptor, 0L, SEEK_END);
    REQUIRE(length > LABEL_ROOM, INVALID_VALUE);
    return map_file(contents, duplicate(descriptor), length);
}

void close_shared_file(struct shared_file *file) {
    munmap(file->label, LABEL_ROOM + file->label->size);
    syscall(SYS_close, file->descriptor);
    free(file);
}

static bool is_unshared(int descriptor) { return flock(descriptor, LOCK_EX | LOCK_NB) == 0; }

void refund_when_unshared(const struct shared_file *file, CUdevice device, uint64_t size) {
    int kept = !file || is_unshared(file->descriptor) ? -1 : duplicate(file->descriptor);
    if (kept < 0) return refund(device, size);
    struct refund_due *due = malloc(sizeof *due);
    if (!due) abort();
    *due = (struct refund_due){kept, device, size, refunds_due};
    refunds_due = due;
}

void settle_refunds(void) {
    for (struct refund_due **link = &refunds_due, *due; (due = *link);) {
        if (!is_unshared(due->descriptor)) {
            link = &due->next;
            continue;
        }
        refund(due->device, due->size);
        syscall(SYS_close, due->descriptor);
        *link = due->next;
        free(due);
    }
}
