"""The files by which a process tells the others on its GPU that it wants its turn.

Each is sealed once its process has mapped it, so nobody else can write it, and nobody can shrink
it under a reader.
"""

import array
import ctypes
import fcntl
import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO

from sublet.system.procfs import Handle

MOST_ENCLOSED = 64
_CLOEXEC, _ALLOW_SEALING = 1, 2
_ADD_SEALS, _NO_SHRINKING, _NO_GROWING, _NO_NEW_WRITERS = 1033, 2, 4, 16
_libc = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class Beacon:
    seat: int
    process: Handle
    file: IO[bytes]


def new_file() -> IO[bytes]:
    # Some builds of Python lack os.memfd_create.
    if (fd := _libc.memfd_create(b"sublet-beacon", _CLOEXEC | _ALLOW_SEALING)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    file = os.fdopen(fd, "wb", buffering=0)
    file.write(bytes(8))
    fcntl.fcntl(file, _ADD_SEALS, _NO_SHRINKING | _NO_GROWING)
    return file


def seal(file: IO[bytes]) -> None:
    fcntl.fcntl(file, _ADD_SEALS, _NO_NEW_WRITERS)


def send_all(connection: socket.socket, beacons: Sequence[Beacon]) -> None:
    """The last message is not full, and so has a seat of 0."""
    for first in range(0, len(beacons) + 1, MOST_ENCLOSED):
        some = beacons[first : first + MOST_ENCLOSED]
        seats = array.array("H", [each.seat for each in some] + [0] * (MOST_ENCLOSED - len(some)))
        socket.send_fds(connection, [seats.tobytes()], [each.file.fileno() for each in some])
