"""ttrpc messages inside NRI's multiplexer. Bytes in, messages out, and no I/O."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

PLUGIN_SERVICE, RUNTIME_SERVICE = 1, 2  # the multiplexer's connections, by who is called
REQUEST, RESPONSE = 1, 2

_FRAME = struct.Struct(">II")
_HEADER = struct.Struct(">IIBB")
_LARGEST_BODY = 4 << 20
_LARGEST_FRAME_SENT = 4096  # the runtime hangs up on more


class FramingError(Exception):
    pass


@dataclass(frozen=True)
class Message:
    service: int
    stream: int
    kind: int
    body: bytes


def encode(message: Message) -> bytes:
    data = _HEADER.pack(len(message.body), message.stream, message.kind, 0) + message.body
    pieces = (
        data[at : at + _LARGEST_FRAME_SENT] for at in range(0, len(data), _LARGEST_FRAME_SENT)
    )
    return b"".join(_FRAME.pack(message.service, len(piece)) + piece for piece in pieces)


class Decoder:
    """Frames do not line up with messages, so each service has a buffer of its own."""

    def __init__(self) -> None:
        self._frames = bytearray()
        self._services = {PLUGIN_SERVICE: bytearray(), RUNTIME_SERVICE: bytearray()}

    def feed(self, data: bytes) -> list[Message]:
        self._frames += data
        messages: list[Message] = []
        while len(self._frames) >= _FRAME.size:
            service, length = _FRAME.unpack_from(self._frames)
            if service not in self._services or length > _LARGEST_BODY + _HEADER.size:
                raise FramingError(f"a frame of {length} bytes for connection {service}")
            if len(self._frames) < _FRAME.size + length:
                break
            self._services[service] += self._frames[_FRAME.size : _FRAME.size + length]
            del self._frames[: _FRAME.size + length]
            messages += self._whole_messages(service)
        return messages

    def _whole_messages(self, service: int) -> Iterator[Message]:
        buffer = self._services[service]
        while len(buffer) >= _HEADER.size:
            length, stream, kind, _ = _HEADER.unpack_from(buffer)
            if length > _LARGEST_BODY:
                raise FramingError(f"a message of {length} bytes")
            if len(buffer) < _HEADER.size + length:
                return
            yield Message(
                service, stream, kind, bytes(buffer[_HEADER.size : _HEADER.size + length])
            )
            del buffer[: _HEADER.size + length]
