#include "ledger.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <linux/futex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Weak, so that the library needs nothing but libc where glibc still has a libpthread. */
#pragma weak pthread_mutexattr_init
#pragma weak pthread_mutexattr_setpshared
#pragma weak pthread_mutexattr_setrobust

struct ledger *ledger;
static int locks = -1; /* Never closed: that would drop the other library's locks too. */

/* Several calls here go through syscall(): glibc 2.17 has their wrappers in libpthread too. */

static int find_own_file(struct dl_phdr_info *library, size_t size, void *path) {
    (void)size;
    for (int i = 0; i < library->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &library->dlpi_phdr[i];
        uintptr_t offset = (uintptr_t)&locks - library->dlpi_addr - segment->p_vaddr;
        if (segment->p_type == PT_LOAD && offset < segment->p_memsz)
            return realpath(library->dlpi_name, path) ? 1 : -1;
    }
    return 0;
}

bool find_own_folder(char *path) {
    if (dl_iterate_phdr(find_own_file, path) != 1) return false;
    *strrchr(path, '/') = '\0';
    return true;
}

static int open_beside_library(const char *name) {
    char path[PATH_MAX + NAME_MAX];
    if (!find_own_folder(path)) return -1;
    strcat(strcat(path, "/"), name);
    return syscall(SYS_openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC);
}

static struct ledger *map_ledger(void) {
    int file = open_beside_library("ledger");
    if (file < 0) return NULL;
    struct ledger *mapped = MAP_FAILED;
    if (syscall(SYS_lseek, file, 0L, SEEK_END) == sizeof *mapped)
        mapped = mmap(NULL, sizeof *mapped, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    syscall(SYS_close, file);
    if (mapped == MAP_FAILED) return NULL;
    if (mapped->layout == LEDGER_LAYOUT && (locks = open_beside_library("locks")) >= 0)
        return mapped;
    munmap(mapped, sizeof *mapped);
    return NULL;
}

bool ledger_open(void) {
    static thread_lock opening;
    lock_threads(&opening);
    if (!ledger) ledger = map_ledger();
    unlock_threads(&opening);
    return ledger;
}

static void set_lock(off_t byte, short type) {
    struct flock lock = {.l_type = type, .l_start = byte, .l_len = 1};
    while (syscall(SYS_fcntl, locks, F_SETLKW, &lock) && errno == EINTR) continue;
}

void ledger_lock(enum ledger_lock which) { set_lock(which, F_WRLCK); }
void ledger_unlock(enum ledger_lock which) { set_lock(which, F_UNLCK); }

int live_pid(const struct process *process) {
    struct flock lock = {.l_type = F_WRLCK, .l_start = process - ledger->processes, .l_len = 1};
    /* Unlike F_GETLK, this also shows the caller's own lock. */
    syscall(SYS_fcntl, locks, F_OFD_GETLK, &lock);
    return lock.l_type == F_UNLCK ? -1 : lock.l_pid;
}

/* The pulse is asked first, since the kernel walks all record locks to find one. */
bool is_alive(const struct process *process) {
    return process->pulse.word & FUTEX_TID_MASK || live_pid(process) >= 0;
}

static void start_pulse(struct process *process) {
    if (!pthread_mutexattr_setrobust) return;
    pthread_mutexattr_t robust;
    pthread_mutexattr_init(&robust);
    pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    if (!pthread_mutex_init(&process->pulse.mutex, &robust))
        pthread_mutex_lock(&process->pulse.mutex);
}

uint64_t own_pid_namespace(void) {
    char link[64] = "";
    if (readlink("/proc/self/ns/pid", link, sizeof link - 1) < 0) return 0;
    return strtoull(link + strlen("pid:["), NULL, 10);
}

static bool is_gone(struct process *process) {
    if (is_alive(process)) return false;
    uint64_t due = now_us() + ledger->faults.exit_delay_us;
    if (!process->gone_at || due < process->gone_at) process->gone_at = due;
    return now_us() >= process->gone_at;
}

struct process *ledger_join(void) {
    struct process *entry = ledger->processes, *end = entry + MAX_PROCESSES;
    ledger_lock(MEMORY_LOCK);
    while (entry < end && entry->serial && !is_gone(entry)) entry++;
    if (entry < end) {
        /* Cleared before it is locked, so that no reader pairs the old memory with the new PID. */
        memset(entry, 0, sizeof *entry);
        set_lock(entry - ledger->processes, F_WRLCK);
        start_pulse(entry);
        entry->pid = getpid();
        entry->pid_namespace = own_pid_namespace();
        entry->serial = ++ledger->last_serial;
        ledger->process_count = larger(ledger->process_count, entry - ledger->processes + 1);
    }
    ledger_unlock(MEMORY_LOCK);
    return entry < end ? entry : NULL;
}

static uint64_t resident(const struct process *process, int gpu) {
    return process->state >= CHECKPOINTED ? 0 : process->gpus[gpu].used;
}

uint64_t held_by(struct process *process, int gpu) {
    return resident(process, gpu) && !is_gone(process) ? resident(process, gpu) : 0;
}

uint64_t free_on(int gpu) {
    uint64_t used = 0;
    EACH_PROCESS(process) used += held_by(process, gpu);
    return excess(capacity(), used);
}

bool has_room(int gpu, uint64_t size) {
    /* Counting the dead as well costs no system call, and is usually enough. */
    uint64_t used = 0;
    EACH_PROCESS(process) used += resident(process, gpu);
    return size <= excess(capacity(), used) || size <= free_on(gpu);
}
