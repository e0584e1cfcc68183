"""Files that are replaced whole, and Unix sockets at paths of any length."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path


def write_atomically(path: Path, content: bytes, mode: int = 0o600, sync: bool = False) -> None:
    """Survives a crash of the daemon, and with `sync` one of the node."""
    draft = path.with_name(f".{path.name}.new")
    with open(draft, "wb", opener=partial(os.open, mode=mode)) as file:
        file.write(content)
        if sync:
            file.flush()
            os.fsync(file)
    draft.replace(path)
    if sync:
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


@contextmanager
def socket_address(path: Path) -> Iterator[str]:
    """A name for a Unix socket that fits in 107 bytes, however long its path."""
    folder = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


def listen_at(path: Path, mode: int, backlog: int = 1024) -> socket.socket:
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    with socket_address(path) as address:
        listener.bind(address)
    path.chmod(mode)
    listener.listen(backlog)
    return listener
