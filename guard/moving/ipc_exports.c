#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "moving/ipc.h"
#include "moving/pinning.h"
#include "moving/regions.h"

_Static_assert(sizeof(struct ticket) == sizeof(struct ipc_handle), "a ticket fills a handle");
enum { BACKLOG = 128, SECRET_MS = 200 };

static struct lock listener_lock;
static struct descriptor listener;
static uint64_t own_name[2];

static void forget_listener(void) {
    listener_lock = (struct lock){0};
    descriptor_close(&listener);
    own_name[0] = own_name[1] = 0;
}
IN_FORKED_CHILD(forget_listener)

static bool make_up(uint64_t words[2]) {
    bool is_made = syscall(SYS_getrandom, words, 2 * sizeof *words, 0) == 2 * sizeof *words;
    words[0] |= is_made;
    return is_made;
}

int ipc_socket(const uint64_t name[2], struct sockaddr_un *address) {
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    (void)snprintf(address->sun_path + 1, sizeof address->sun_path - 1,
                   "sublet-ipc-%016" PRIx64 "%016" PRIx64, name[0], name[1]);
    return descriptor_above_standard(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
}

bool ipc_is_own(const struct ticket *ticket) {
    return memcmp(ticket->socket, own_name, sizeof own_name) == 0;
}

/* Under the same name again, if the program has closed it. */
int ipc_listener(void) {
    lock(&listener_lock);
    if (own_name[0] && !descriptor_is_intact(&listener)) {
        struct sockaddr_un address;
        listener = descriptor_keep(ipc_socket(own_name, &address));
        if (listener.number && (bind(listener.number, (void *)&address, sizeof address) != 0 ||
                                listen(listener.number, BACKLOG) != 0))
            descriptor_close(&listener);
    }
    int number = listener.number ?: -1;
    unlock(&listener_lock);
    return number;
}

CUresult cuIpcGetMemHandle(struct ipc_handle *handle, CUdeviceptr address) {
    struct region *region = handle ? region_around(address) : NULL;
    if (!region) return real()->cuIpcGetMemHandle(handle, address);
    CUresult result = pin(region->mapping.block, false);
    if (result != CUDA_SUCCESS) return result;
    blocks_lock();
    bool has_names =
        (own_name[0] || make_up(own_name)) && (region->secret[0] || make_up(region->secret));
    blocks_unlock();
    if (!has_names || ipc_listener() < 0) {
        complain("cannot open a socket for CUDA IPC: %m");
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    struct ticket ticket = {TICKET_MAGIC,
                            {own_name[0], own_name[1]},
                            {region->secret[0], region->secret[1]},
                            region->size,
                            {0}};
    memcpy(handle, &ticket, sizeof ticket);
    return CUDA_SUCCESS;
}

static const struct block *block_with(const uint64_t secret[2]) {
    blocks_lock();
    const struct block *block = blocks_newest();
    for (; block; block = block->older) {
        const struct mapping *mapping = block->mappings;
        const struct region *region = mapping && mapping->origin == PLAIN ? mapping->owner : NULL;
        if (region && secret[0] &&
            !((region->secret[0] ^ secret[0]) | (region->secret[1] ^ secret[1])))
            break;
    }
    blocks_unlock();
    return block;
}

static bool send_chunk(int connection, const struct chunk *chunk) {
    int number;
    if (!checked(real()->cuMemExportToShareableHandle(&number, chunk->handle,
                                                      CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0),
                 "export memory"))
        return false;
    bool is_sent = descriptor_send(connection, number, &chunk->size, sizeof chunk->size);
    close(number);
    return is_sent;
}

static bool is_readable(int number, int milliseconds) {
    return poll(&(struct pollfd){.fd = number, .events = POLLIN}, 1, milliseconds) == 1;
}

/* One chunk at a time, each asked for: the kernel limits how many descriptors are on their way. */
static void serve(int connection) {
    enum { IMPORT_MS = 5000 };
    uint64_t secret[2];
    if (!is_readable(connection, SECRET_MS) ||
        recv(connection, secret, sizeof secret, 0) != sizeof secret)
        return;
    const struct block *block = block_with(secret);
    for (size_t i = 0; block && i < block->count; i++)
        if (!send_chunk(connection, &block->chunks[i]) || !is_readable(connection, IMPORT_MS) ||
            recv(connection, secret, sizeof secret, 0) <= 0)
            return;
}

void ipc_serve(void) {
    int number = ipc_listener();
    int connection = is_readable(number, 0) ? accept4(number, NULL, NULL, SOCK_CLOEXEC) : -1;
    if (connection < 0) return;
    serve(connection);
    close(connection);
}
