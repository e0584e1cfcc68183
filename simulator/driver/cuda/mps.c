/*
 * A client's side of MPS. sublet_simulator/mps/clients.py is the other, and describes the protocol.
 * Without a control daemon every function here does nothing.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "driver.h"

struct reply {
    uint64_t result, is_final, server, thread_percentage;
};

/* What pthread_atfork calls. Weak, so that the library still loads into a musl program. */
extern int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *)
    __attribute__((weak));
extern void *__dso_handle;

static int connection = -1;
static CUresult final_error;
static struct process *server;
static uint64_t thread_percentage = 100;
static bool is_busy;

static void disconnect(void) {
    if (connection >= 0) syscall(SYS_close, connection);
    connection = -1;
}

static void connect_to_control(void) {
    const char *path = getenv("CUDA_MPS_PIPE_DIRECTORY");
    if (!path) path = "/tmp/nvidia-mps";
    int directory = syscall(SYS_openat, AT_FDCWD, path, O_PATH | O_CLOEXEC);
    if (directory < 0) return;
    /* The directory's own path may be too long for a socket address. */
    struct sockaddr_un address = {AF_UNIX, ""};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/control", directory);
    connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (syscall(SYS_connect, connection, &address, sizeof address)) disconnect();
    syscall(SYS_close, directory);
}

static void tell(const char *message) {
    if (connection < 0) return;
    while (syscall(SYS_sendto, connection, message, strlen(message), MSG_NOSIGNAL, NULL, 0) < 0)
        if (errno != EINTR) return;
}

static struct reply receive(int flags) {
    struct reply reply = {0};
    long size;
    do size = syscall(SYS_recvfrom, connection, &reply, sizeof reply, flags, NULL, NULL);
    while (size < 0 && errno == EINTR);
    if (size < 0 && errno == EAGAIN) return reply;
    if (size != sizeof reply)
        reply = (struct reply){.result = CUDA_ERROR_MPS_RPC_FAILURE, .is_final = true};
    if (reply.is_final) final_error = reply.result;
    return reply;
}

static struct reply ask(const char *message) {
    if (connection < 0 || final_error) return (struct reply){.result = final_error};
    tell(message);
    return receive(MSG_WAITALL);
}

CUresult mps_attach(void) {
    disconnect();
    connect_to_control();
    if (connection < 0) return CUDA_SUCCESS;
    /* A forked child that kept the socket would hide its parent's death. */
    if (__register_atfork) __register_atfork(NULL, NULL, disconnect, __dso_handle);
    char message[32];
    snprintf(message, sizeof message, "attach %llu\n", (unsigned long long)self->serial);
    struct reply reply = ask(message);
    if (reply.result) {
        disconnect();
        final_error = CUDA_SUCCESS;
        return reply.result;
    }
    if (!(self->mps_server = reply.server)) return CUDA_SUCCESS;
    EACH_PROCESS(process)
        if (process->serial == reply.server) server = process;
    const char *wish = getenv("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE");
    uint64_t percentage = reply.thread_percentage;
    if (!percentage && wish) percentage = strtoul(wish, NULL, 10);
    if (percentage) thread_percentage = smaller(percentage, 100);
    return CUDA_SUCCESS;
}

CUresult mps_status(void) {
    if (connection < 0 || final_error) return final_error;
    receive(MSG_DONTWAIT);
    /* The control daemon reports a dead server too, but a moment later. */
    if (!final_error && server && (live_pid(server) < 0 || server->serial != self->mps_server))
        final_error = CUDA_ERROR_MPS_RPC_FAILURE;
    return final_error;
}

uint64_t mps_thread_percentage(void) { return thread_percentage; }

CUresult mps_open_context(CUdevice device) {
    char message[32];
    snprintf(message, sizeof message, "open %d\n", devices.gpus[device]);
    return ask(message).result;
}

void mps_close_context(CUdevice device) {
    char message[32];
    snprintf(message, sizeof message, "close %d\n", devices.gpus[device]);
    ask(message);
}

void mps_start_work(void) {
    if (!server || is_busy) return;
    is_busy = true;
    tell("busy\n");
}

CUresult mps_finish_work(void) {
    if (!is_busy) return CUDA_SUCCESS;
    is_busy = false;
    return ask("idle\n").result;
}

/* An orderly exit lets the kernels finish. */
__attribute__((destructor)) static void finish_at_exit(void) {
    if (is_busy) tell("idle\n");
}

bool mps_evict_one(bool (*is_candidate)(struct process *, int gpu), int gpu) {
    if (connection < 0) return false;
    tell("evict");
    EACH_PROCESS(process) {
        if (process == self || !is_candidate(process, gpu)) continue;
        char serial[32];
        snprintf(serial, sizeof serial, " %llu", (unsigned long long)process->serial);
        tell(serial);
    }
    return ask("\n").result == CUDA_SUCCESS;
}

/* The two functions below are for the simulated server, and are no part of CUDA. */

EXPORTED uint64_t simulatorSerial(void) { return self->serial; }

/* Measured: 66 MiB on a card with 132 SMs. */
EXPORTED CUresult simulatorHoldServerMemory(CUdevice device, int wanted) {
    BEGIN_CALL();
    uint64_t held = self->gpus[devices.gpus[device]].used;
    if (!wanted) refund(device, held);
    return wanted && !held ? charge(device, (sm_count() + 1) / 2 * MIB) : CUDA_SUCCESS;
}
