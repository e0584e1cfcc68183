/* Every tenant has these hooks, since any may be handed a ticket. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "gate/gate.h"
#include "moving/ipc.h"

static struct lock imports_lock;
static struct import {
    struct ticket ticket;
    CUdeviceptr address;
    int opened; /* as with the driver's, each opening needs its own closing */
    struct import *next;
} *_Atomic imports;

static void forget_imports(void) {
    imports_lock = (struct lock){0};
    imports = NULL;
}
IN_FORKED_CHILD(forget_imports)

struct range ipc_import_around(CUdeviceptr address) {
    struct range range = {0};
    if (!imports) return range;
    lock(&imports_lock);
    for (struct import *each = imports; each; each = each->next)
        if (address - each->address < each->ticket.size)
            range = (struct range){each->address, each->ticket.size};
    unlock(&imports_lock);
    return range;
}

static int call_exporter(const struct ticket *ticket) {
    struct sockaddr_un address;
    struct timeval patience = {.tv_sec = tenant.terms->claim_timeout_ms / 1000 + 1};
    int connection = ipc_socket(ticket->socket, &address);
    if (connection < 0) return -1;
    setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    if (TEMP_FAILURE_RETRY(connect(connection, (void *)&address, sizeof address)) == 0)
        return connection;
    close(connection);
    return -1;
}

static CUresult map_chunk(int number, CUdeviceptr address, int64_t size) {
    CUhandle handle;
    CUresult result = real()->cuMemImportFromShareableHandle(
        &handle, (void *)(intptr_t)number, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    if (result != CUDA_SUCCESS) return result;
    result = real()->cuMemMap(address, size, 0, handle, 0);
    checked(real()->cuMemRelease(handle), "release memory");
    return result;
}

static CUresult map_chunks(const struct ticket *ticket, CUdeviceptr address, int64_t *mapped) {
    int connection = call_exporter(ticket);
    CUresult result = connection < 0 ? CUDA_ERROR_INVALID_HANDLE : CUDA_SUCCESS;
    if (connection < 0)
        complain("the process that made this CUDA IPC handle has ended, or is in another network "
                 "namespace");
    for (int64_t left = round_up(ticket->size, PAGE); left > 0 && result == CUDA_SUCCESS;) {
        int64_t size = 0;
        send(connection, ticket->secret, sizeof ticket->secret, MSG_NOSIGNAL);
        int number = -1;
        descriptors_receive(connection, &number, 1, &size, sizeof size, 0);
        result = number >= 0 && size > 0 && size <= left
                     ? map_chunk(number, address + *mapped, size)
                     : CUDA_ERROR_INVALID_HANDLE;
        if (number >= 0) close(number);
        if (result == CUDA_SUCCESS) *mapped += size;
        left -= size;
    }
    if (connection >= 0) close(connection);
    return result;
}

static void destroy(struct import *import, int64_t mapped) {
    if (mapped) checked(real()->cuMemUnmap(import->address, mapped), "unmap memory");
    if (import->address)
        checked(real()->cuMemAddressFree(import->address, round_up(import->ticket.size, PAGE)),
                "free addresses");
    free(import);
}

static CUresult add_import(const struct ticket *ticket, CUdeviceptr *address) {
    struct import *import = calloc(1, sizeof *import);
    if (!import) return CUDA_ERROR_OUT_OF_MEMORY;
    *import = (struct import){*ticket, .opened = 1};
    int64_t mapped = 0;
    CUresult result =
        real()->cuMemAddressReserve(&import->address, round_up(ticket->size, PAGE), 0, 0, 0);
    int depth = gate_step_out(); /* the exporter may be paused, and waiting for us to be */
    if (result == CUDA_SUCCESS) result = map_chunks(ticket, import->address, &mapped);
    gate_step_in(depth);
    if (result != CUDA_SUCCESS) {
        destroy(import, mapped);
        return result;
    }
    *address = import->address;
    lock(&imports_lock);
    import->next = imports;
    imports = import;
    unlock(&imports_lock);
    return CUDA_SUCCESS;
}

static bool open_again(const struct ticket *ticket, CUdeviceptr *address) {
    lock(&imports_lock);
    struct import *import = imports;
    while (import && memcmp(&import->ticket, ticket, sizeof *ticket) != 0) import = import->next;
    if (import) import->opened++;
    if (import) *address = import->address;
    unlock(&imports_lock);
    return import;
}

static CUresult open_ticket(const struct ticket *ticket, CUdeviceptr *address) {
    int gpu = gpu_of_current_context();
    if (gpu < 0 || ipc_is_own(ticket)) return CUDA_ERROR_INVALID_CONTEXT;
    CUresult result = open_again(ticket, address) ? CUDA_SUCCESS : add_import(ticket, address);
    if (result != CUDA_SUCCESS) return result;
    struct rights rights = {0};
    rights.of[device_of(gpu)] = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    result = rights_apply(&rights, *address, round_up(ticket->size, PAGE));
    if (result != CUDA_SUCCESS) cuIpcCloseMemHandle(*address);
    return result;
}

#define OPENS(name)                                                                                \
    CUresult name(CUdeviceptr *address, struct ipc_handle handle, unsigned flags) {                \
        struct ticket ticket;                                                                      \
        memcpy(&ticket, &handle, sizeof ticket);                                                   \
        bool is_ticket = address && memcmp(ticket.magic, TICKET_MAGIC, sizeof ticket.magic) == 0;  \
        return is_ticket ? open_ticket(&ticket, address) : real()->name(address, handle, flags);   \
    }
OPENS(cuIpcOpenMemHandle)
OPENS(cuIpcOpenMemHandle_v2)

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
    lock(&imports_lock);
    struct import *before = NULL, *import = imports;
    for (; import && import->address != address; import = import->next) before = import;
    bool is_last = import && --import->opened == 0;
    if (is_last && before) before->next = import->next;
    else if (is_last) imports = import->next;
    unlock(&imports_lock);
    if (!import) return real()->cuIpcCloseMemHandle(address);
    if (!is_last) return CUDA_SUCCESS;
    real()->cuCtxSynchronize();
    destroy(import, round_up(import->ticket.size, PAGE));
    return CUDA_SUCCESS;
}
