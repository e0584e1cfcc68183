/* NRI's wire format: protobuf, inside ttrpc, inside a multiplexer. See ../framing.py. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PLUGIN_SERVICE = 1, RUNTIME_SERVICE = 2 };
enum { REQUEST = 1, RESPONSE = 2 };

typedef struct {
    const uint8_t *data;
    size_t size;
} Bytes;

/* Nothing that we send is longer than one frame. */
typedef struct {
    uint8_t data[2048];
    size_t size;
} Draft;

/* Finds the next field of that number, and leaves in `rest` what follows it. */
bool next_field(Bytes *rest, unsigned number, Bytes *value);
/* Empty if there is none. */
Bytes field(Bytes message, unsigned number);

Bytes text(const char *string);
bool equals(Bytes bytes, const char *string);
/* Takes `start` off the front of `bytes`, if it is there. */
bool skip(Bytes *bytes, Bytes start);

void put_number(Draft *draft, unsigned number, uint64_t value);
void put_bytes(Draft *draft, unsigned number, Bytes value);
Bytes bytes_of(const Draft *draft);

bool send_message(int socket, uint32_t service, uint32_t stream, uint8_t kind, Bytes body);
/* The runtime's next call, which stays valid until the one after. False once it has hung up. */
bool receive_call(int socket, uint32_t *stream, Bytes *body);
