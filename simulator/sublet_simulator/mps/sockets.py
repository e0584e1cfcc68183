"""Control sockets in directories whose paths may be too long for a socket address."""

import contextlib
import os
import socket
from collections.abc import Iterator
from pathlib import Path

PID_FILE = "nvidia-cuda-mps-control.pid"


@contextlib.contextmanager
def _address(directory: Path) -> Iterator[str]:
    descriptor = os.open(directory, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}/control"
    finally:
        os.close(descriptor)


def listen(directory: Path) -> socket.socket:
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "control").unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    with _address(directory) as address:
        listener.bind(address)
    (directory / "control").chmod(0o666)
    listener.listen()
    return listener


def connect(directory: Path) -> socket.socket:
    with _address(directory) as address:
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(address)
    return connection
