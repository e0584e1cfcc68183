#include "wire.h"

#include "system.h"

enum { VARINT = 0, FIXED64 = 1, DELIMITED = 2, FIXED32 = 5 };
enum { FRAME_HEADER = 8, MESSAGE_HEADER = 10, LARGEST_FRAME = (4 << 20) + MESSAGE_HEADER };

static bool take_varint(Bytes *rest, uint64_t *value) {
    *value = 0;
    for (unsigned shift = 0; rest->size && shift < 64; shift += 7) {
        uint8_t byte = *rest->data++;
        rest->size--;
        *value |= (uint64_t)(byte & 127) << shift;
        if (byte < 128) return true;
    }
    return false;
}

bool next_field(Bytes *rest, unsigned number, Bytes *value) {
    uint64_t tag, size;
    while (take_varint(rest, &tag)) {
        Bytes ahead = *rest;
        switch (tag & 7) {
        case VARINT:
            if (!take_varint(&ahead, &size)) return false;
            size = rest->size - ahead.size;
            break;
        case DELIMITED:
            if (!take_varint(rest, &size)) return false;
            break;
        case FIXED64: size = 8; break;
        case FIXED32: size = 4; break;
        default: return false;
        }
        if (size > rest->size) return false;
        Bytes found = {rest->data, size};
        *rest = (Bytes){rest->data + size, rest->size - size};
        if (tag >> 3 == number) {
            *value = found;
            return true;
        }
    }
    return false;
}

Bytes field(Bytes message, unsigned number) {
    Bytes value = text("");
    next_field(&message, number, &value);
    return value;
}

Bytes text(const char *string) { return (Bytes){(const uint8_t *)string, strlen(string)}; }

bool equals(Bytes bytes, const char *string) { return skip(&bytes, text(string)) && !bytes.size; }

bool skip(Bytes *bytes, Bytes start) {
    if (bytes->size < start.size || memcmp(bytes->data, start.data, start.size) != 0) return false;
    *bytes = (Bytes){bytes->data + start.size, bytes->size - start.size};
    return true;
}

static void put_varint(Draft *draft, uint64_t value) {
    for (; value >= 128; value >>= 7) draft->data[draft->size++] = (uint8_t)(value | 128);
    draft->data[draft->size++] = (uint8_t)value;
}

void put_number(Draft *draft, unsigned number, uint64_t value) {
    put_varint(draft, number << 3 | VARINT);
    put_varint(draft, value);
}

void put_bytes(Draft *draft, unsigned number, Bytes value) {
    put_varint(draft, number << 3 | DELIMITED);
    put_varint(draft, value.size);
    memcpy(draft->data + draft->size, value.data, value.size);
    draft->size += value.size;
}

Bytes bytes_of(const Draft *draft) { return (Bytes){draft->data, draft->size}; }

bool send_message(int socket, uint32_t service, uint32_t stream, uint8_t kind, Bytes body) {
    uint8_t frame[FRAME_HEADER + MESSAGE_HEADER + sizeof(Draft)] = {0};
    uint32_t words[] = {service, MESSAGE_HEADER + body.size, body.size, stream};
    for (size_t at = 0; at < sizeof words; at++) frame[at] = words[at / 4] >> (24 - at % 4 * 8);
    frame[sizeof words] = kind;
    memcpy(frame + FRAME_HEADER + MESSAGE_HEADER, body.data, body.size);
    long size = (long)(FRAME_HEADER + MESSAGE_HEADER + body.size);
    return system_call(WRITE, socket, (long)frame, size) == size;
}

static uint32_t word_at(const uint8_t *data) {
    return (uint32_t)data[0] << 24 | data[1] << 16 | data[2] << 8 | data[3];
}

static bool receive_all(int socket, uint8_t *data, size_t size) {
    for (long got; size; data += got, size -= got)
        if ((got = system_call(READ, socket, (long)data, (long)size)) <= 0) return false;
    return true;
}

bool receive_call(int socket, uint32_t *stream, Bytes *body) {
    static uint8_t buffer[2 * LARGEST_FRAME]; /* frames do not line up with messages */
    static size_t held, served;
    memcpy(buffer, buffer + served, held -= served);
    while (held < MESSAGE_HEADER || held - MESSAGE_HEADER < word_at(buffer)) {
        uint8_t header[FRAME_HEADER] = {0};
        if (!receive_all(socket, header, sizeof header)) return false;
        size_t size = word_at(header + 4);
        if (size > sizeof buffer - held || !receive_all(socket, buffer + held, size)) return false;
        /* The other service only ever answers our registration, and a refusal hangs up too. */
        if (word_at(header) == PLUGIN_SERVICE) held += size;
    }
    *stream = word_at(buffer + 4);
    *body = (Bytes){buffer + MESSAGE_HEADER, word_at(buffer)};
    served = MESSAGE_HEADER + body->size;
    return true;
}
