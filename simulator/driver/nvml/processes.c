/* Who is on a card, and how busy they keep it. */
#include "../activity.h"
#include "nvml.h"

#define NO_MIG_INSTANCE 0xffffffff

struct process_info {
    unsigned pid;
    uint64_t used;
    unsigned gpu_instance, compute_instance;
};

struct utilisation {
    unsigned gpu, memory;
};

struct sample {
    unsigned pid;
    uint64_t timestamp;
    unsigned sm, memory, encoder, decoder;
};

/* The kernel cannot name a dead process whose memory has yet to return, so PIDs are remembered. */
static int pid_of(const struct process *process) {
    static struct {
        shared serial, pid;
    } seen[MAX_PROCESSES];
    size_t index = process - ledger->processes;
    uint64_t serial = process->serial;
    if (seen[index].serial == serial) return seen[index].pid;
    int pid = live_pid(process);
    if (pid >= 0) {
        seen[index].pid = pid;
        seen[index].serial = serial;
        return pid;
    }
    return process->pid_namespace == own_pid_namespace() ? process->pid : 0;
}

static nvmlReturn list(nvmlDevice device, bool only_mps, unsigned *count,
                       struct process_info *infos) {
    TRY(begin_device_call(device));
    REQUIRE(count && (infos || !*count), INVALID_ARGUMENT);
    unsigned room = *count;
    *count = 0;
    EACH_PROCESS(process) {
        if (only_mps && !process->mps_server) continue;
        uint64_t serial = process->serial, used = held_by(process, *device);
        int pid = used ? pid_of(process) : 0;
        if (!pid || process->serial != serial) continue;
        if (*count < room)
            infos[*count] = (struct process_info){pid, used, NO_MIG_INSTANCE, NO_MIG_INSTANCE};
        ++*count;
    }
    return *count > room ? NVML_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

NVML_API nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice device, unsigned *count,
                                                 struct process_info *infos) {
    return list(device, false, count, infos);
}

NVML_API nvmlDeviceGetMPSComputeRunningProcesses_v3(nvmlDevice device, unsigned *count,
                                                    struct process_info *infos) {
    return list(device, true, count, infos);
}

NVML_API nvmlDeviceGetGraphicsRunningProcesses_v3(nvmlDevice device, unsigned *count,
                                                  struct process_info *infos) {
    (void)infos;
    TRY(begin_device_call(device));
    REQUIRE(count, INVALID_ARGUMENT);
    *count = 0;
    return NVML_SUCCESS;
}

NVML_API nvmlDeviceGetUtilizationRates(nvmlDevice device, struct utilisation *rates) {
    TRY(begin_device_call(device));
    REQUIRE(rates, INVALID_ARGUMENT);
    uint64_t tick = now_us() / TICK_US, ticks = 0;
    EACH_PROCESS(process) ticks |= recent_ticks(&process->gpus[*device], tick);
    *rates = (struct utilisation){.gpu = busy_percent(ticks)};
    return NVML_SUCCESS;
}

/* The work of MPS clients counts as their server's. */
static uint64_t ticks_of(struct process *owner, int gpu, uint64_t tick) {
    if (owner->mps_server || !held_by(owner, gpu)) return 0;
    uint64_t ticks = 0;
    EACH_PROCESS(process)
        if (process == owner || process->mps_server == owner->serial)
            ticks |= recent_ticks(&process->gpus[gpu], tick);
    return ticks;
}

NVML_API nvmlDeviceGetProcessUtilization(nvmlDevice device, struct sample *samples, unsigned *count,
                                         uint64_t newer_than) {
    TRY(begin_device_call(device));
    REQUIRE(count, INVALID_ARGUMENT);
    unsigned room = samples ? *count : 0, found = 0, sum = 0;
    uint64_t now = now_us(), tick = now / TICK_US;
    EACH_PROCESS(process) {
        uint64_t ticks = ticks_of(process, *device, tick);
        if (!ticks) continue;
        uint64_t busy_until = smaller(now, (tick + 1 - __builtin_ctzll(ticks)) * TICK_US);
        sum += busy_percent(ticks);
        int pid = pid_of(process);
        if (!pid || busy_until <= newer_than) continue;
        if (found < room)
            samples[found] = (struct sample){pid, busy_until, .sm = busy_percent(ticks)};
        found++;
    }
    /* pynvml allocates exactly what it is told, and more processes may be busy by then. */
    *count = found > room ? ledger->process_count + 8 : found;
    REQUIRE(found <= room, INSUFFICIENT_SIZE);
    /* Contexts take turns, so together they cannot exceed the card. */
    for (unsigned i = 0; i < found; i++) samples[i].sm = samples[i].sm * 100 / larger(sum, 100);
    return found ? NVML_SUCCESS : NVML_NOT_FOUND;
}
