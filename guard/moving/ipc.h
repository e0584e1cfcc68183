/* Legacy CUDA IPC for regions, which the driver refuses. The handle names a socket of the exporter,
 * where the importer's guard shows a secret and is sent a descriptor for each chunk. */
#pragma once

#include "moving/blocks.h"

/* The exporter's socket, or -1. Whoever has the turn serves those who wait there. */
int ipc_listener(void);
void ipc_serve(void);

/* With a size of 0 if there is none. */
struct range ipc_import_around(CUdeviceptr address);

struct ticket {
    char magic[8];
    uint64_t socket[2], secret[2], size;
    uint64_t unused[2];
};

#define TICKET_MAGIC "sublet1"

/* A new socket of the kind that both ends use, and the address of the ticket's. */
struct sockaddr_un;
int ipc_socket(const uint64_t name[2], struct sockaddr_un *address);
bool ipc_is_own(const struct ticket *ticket);
