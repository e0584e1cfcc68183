#include "accounting/slots.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "accounting/daemon.h"
#include "accounting/folder.h"
#include "accounting/tenant.h"

#ifndef F_OFD_SETLK /* newer than the oldest glibc that the guard loads on */
#define F_OFD_SETLK 37
#endif

/* POSIX locks do not keep this process's threads apart. */
static struct lock slots_lock;
static struct descriptor file, spare;
static struct descriptor fresh; /* only while a slot is being taken */
static _Atomic int own = -1;
static bool own_lock_lasts;

static void forget_slot(void) {
    slots_lock = (struct lock){0};
    own = -1;
    own_lock_lasts = false;
    descriptor_close(&fresh); /* or the parent's lock would last as long as the child */
}
IN_FORKED_CHILD(forget_slot)

static bool set_naming_lock(int number, int slot, short type) {
    struct flock range = {.l_type = type, .l_start = slot, .l_len = 1};
    return fcntl(number, F_SETLK, &range) == 0;
}

static bool set_lasting_lock(int number, int slot, short type) {
    struct flock range = {
        .l_type = type, .l_start = (slot + 1) * LASTING_LOCK_STEP, .l_len = getpid()};
    return fcntl(number, F_OFD_SETLK, &range) == 0;
}

static bool has_lasting_lock(int number, int slot) {
    off_t start = (slot + 1) * LASTING_LOCK_STEP;
    struct flock range = {.l_type = F_WRLCK, .l_start = start, .l_len = 1};
    return fcntl(number, F_GETLK, &range) == 0 && range.l_type != F_UNLCK && range.l_start == start;
}

static bool open_file(void) {
    if (descriptor_is_intact(&file)) return true;
    file = descriptor_keep(folder_open_private("ledger", O_RDWR));
    return file.number;
}

static void mend(void) {
    if (!open_file()) return;
    if (daemon_needs_two_descriptors() && !descriptor_is_intact(&spare))
        spare = descriptor_keep(folder_open(".", O_PATH));
    if (own >= 0) set_naming_lock(file.number, own, F_WRLCK);
}

void slots_mend(void) {
    lock(&slots_lock);
    mend();
    unlock(&slots_lock);
}

int slots_open_file(void) {
    lock(&slots_lock);
    int number = open_file() ? file.number : -1;
    unlock(&slots_lock);
    return number;
}

void slots_free_descriptors(void) {
    lock(&slots_lock);
    if (own < 0 || own_lock_lasts) descriptor_close(&file);
    descriptor_close(&spare);
    unlock(&slots_lock);
}

/* A mapping holds its open file description, and so its lock, with no descriptor to close. */
static bool hold_open(int number) {
    void *page = mmap(NULL, 1, PROT_READ, MAP_SHARED, number, 0);
    if (page == MAP_FAILED) return false;
    if (madvise(page, 1, MADV_DONTFORK) == 0) return true;
    munmap(page, 1);
    return false;
}

/* An open file description that no other process shares. */
static int open_afresh(void) {
    int number = folder_open_private("ledger", O_RDWR);
    if (number >= 0 || !descriptors_ran_out(errno)) return number;
    descriptor_close(&file);
    return folder_open_private("ledger", O_RDWR);
}

static int lock_first_free(int number, bool may_last) {
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        if (has_lasting_lock(number, slot) || !set_naming_lock(number, slot, F_WRLCK)) continue;
        own_lock_lasts = may_last && set_lasting_lock(number, slot, F_WRLCK);
        if (own_lock_lasts || !has_lasting_lock(number, slot)) return slot;
        set_naming_lock(number, slot, F_UNLCK); /* its owner was between the two locks */
    }
    errno = EUSERS;
    return -1;
}

int slots_take(void) {
    lock(&slots_lock);
    fresh = descriptor_keep(open_afresh());
    int error = errno;
    /* A process that has left its folder behind, by chroot, has only the file that it inherited. */
    if (fresh.number || descriptor_is_intact(&file)) {
        own = lock_first_free(fresh.number ? fresh.number : file.number, fresh.number);
        error = errno;
    }
    if (own_lock_lasts) own_lock_lasts = hold_open(fresh.number);
    descriptor_close(&fresh); /* which drops the POSIX lock */
    mend();
    unlock(&slots_lock);
    errno = error;
    return own;
}

/* With the POSIX lock in hand, nobody can be taking the slot. */
static bool sweep(int slot) {
    if (file.number && has_lasting_lock(file.number, slot)) return false;
    if (!descriptor_is_intact(&file)) mend();
    if (!file.number || !set_naming_lock(file.number, slot, F_WRLCK)) return false;
    bool is_dead = !has_lasting_lock(file.number, slot);
    if (is_dead) tenant.ledger->slots[slot].live = false;
    set_naming_lock(file.number, slot, F_UNLCK);
    return is_dead;
}

bool slots_sweep(void) {
    bool others_live = false;
    for (int slot = slots_used(); slot--;) {
        if (slot == own || !tenant.ledger->slots[slot].live) continue;
        lock(&slots_lock);
        if (slot != own && !sweep(slot)) others_live = true;
        unlock(&slots_lock);
    }
    return others_live;
}
