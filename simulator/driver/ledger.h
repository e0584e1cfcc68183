/*
 * The ledger: one mapped file that stands for the kernel driver's state.
 *
 * A process owns an entry for as long as it holds a record lock on that entry's byte of the file
 * `locks`. The kernel drops the lock however the process ends, so nothing needs cleaning up. No
 * totals are stored: a process killed in mid-update can only spoil its own entry. Readers take no
 * lock. The locks have a file to themselves because closing any descriptor of a file drops them.
 *
 * sublet_simulator/ledger.py mirrors these structures. Change LEDGER_LAYOUT in both with them.
 */
#pragma once

#include <pthread.h>

#include "support.h"

#define LEDGER_LAYOUT 3
#define MAX_GPUS 16
#define MAX_PROCESSES 1024
#define MAX_CGROUPS 1024
#define PATH_SIZE 512
#define GPU_NAME "Simulated GPU"

typedef _Atomic uint64_t shared;

enum backend { NO_LIMITS, MISC, DMEM };
enum process_state { RUNNING, LOCKED, CHECKPOINTED, FAILED };
enum checkpoint_step { LOCK, CHECKPOINT, RESTORE, UNLOCK, GET_STATE, CHECKPOINT_STEPS };

struct faults {
    shared nvml_hangs, driver_not_loaded, setting_limits_fails, exit_delay_us;
    shared lost[MAX_GPUS], mig[MAX_GPUS];
    struct step_fault {
        shared hangs, delay_us, error;
    } checkpoint[CHECKPOINT_STEPS];
};

struct process {
    shared serial; /* Never reused; 0 in a vacant entry. */
    shared pid, pid_namespace;
    shared gone_at; /* When its memory returns; set by whoever first finds it dead. */
    shared state;
    shared mps_server; /* The serial of the server that it is a client of. */
    shared managed;
    shared queued; /* Kernels, copies and the like that have not ended. */
    struct holding {
        shared used;
        shared uncharged; /* The part of `used` from before a misc limit covered it. */
        shared last_tick, busy_ticks;
        shared runs_until; /* It has a kernel running, unless it has said nothing by then. */
    } gpus[MAX_GPUS];
    char cgroup[PATH_SIZE];
    union { /* Robust, and held by the thread that joined: the kernel marks it at that one's end. */
        pthread_mutex_t mutex;
        _Atomic uint32_t word;
        uint64_t room[8];
    } pulse;
};

struct cgroup {
    shared inode;
    shared removed; /* A newer cgroup has taken its path. */
    struct limit {
        shared is_set, soft, hard;
    } gpus[MAX_GPUS];
    char directory[PATH_SIZE];
};

struct ledger {
    uint64_t layout, driver, backend, gpu_count, total;
    char uuids[MAX_GPUS][48];
    struct faults faults;
    shared last_serial;
    shared process_count, cgroup_count; /* Entries beyond these have never been used. */
    struct process processes[MAX_PROCESSES];
    struct cgroup cgroups[MAX_CGROUPS];
};

extern struct ledger *ledger;

#define EACH_PROCESS(p) \
    for (struct process *p = ledger->processes; p < ledger->processes + ledger->process_count; p++)

/* Where this library lies. `path` has room for PATH_MAX bytes. */
bool find_own_folder(char *path);

/* Maps the ledger that lies beside this library. May be called again. */
bool ledger_open(void);

/* Record locks do not tell two libraries in one process apart, so each has its own. */
enum ledger_lock { MEMORY_LOCK = MAX_PROCESSES, LIMITS_LOCK };
void ledger_lock(enum ledger_lock which);
void ledger_unlock(enum ledger_lock which);

/* Gives the calling process an entry, or NULL when all are taken. */
struct process *ledger_join(void);

/* Its PID as the caller sees it: 0 when outside the caller's PID namespace, -1 when dead. */
int live_pid(const struct process *process);
bool is_alive(const struct process *process);
uint64_t own_pid_namespace(void);

/* What it has on the card: nothing while checkpointed, or once its exit is complete. */
uint64_t held_by(struct process *process, int gpu);
uint64_t free_on(int gpu);
bool has_room(int gpu, uint64_t size);

static inline uint64_t driver_reserve(void) { return ledger->total / 200 / MIB * MIB; }
static inline uint64_t capacity(void) { return ledger->total - driver_reserve(); }
static inline int cuda_version(void) { return ledger->driver >= 615 ? 13040 : 13000; }
