"""Where the daemon keeps what must outlive it, and how that is written."""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

STATE_VERSION = 1


class StartError(Exception):
    """The daemon cannot run. The message names the cause."""


@dataclass(frozen=True)
class StateDir:
    root: Path

    @property
    def control_socket(self) -> Path:
        return self.root / "control"

    @property
    def tenants(self) -> Path:
        return self.root / "tenants"

    @property
    def gpus(self) -> Path:
        return self.root / "gpus"

    @property
    def libraries(self) -> Path:
        return self.root / "lib"

    @property
    def spare(self) -> Path:
        return self.root / "spare"

    @property
    def uncleared(self) -> Path:
        return self.root / "uncleared"

    @property
    def mps(self) -> Path:
        return self.root / "mps"

    @property
    def history(self) -> Path:
        return self.root / "history"

    @property
    def simulator(self) -> Path:
        return self.root / "simulator"

    @property
    def orders(self) -> Path:
        return self.root / "orders.json"


def write_atomically(path: Path, content: bytes, mode: int = 0o600) -> None:
    """Survives a crash of the daemon. After one of the node, no tenant is left to remember."""
    draft = path.with_name(f".{path.name}.new")
    with open(draft, "wb", opener=partial(os.open, mode=mode)) as file:
        file.write(content)
    draft.replace(path)


def write_record(path: Path, record: dict[str, Any]) -> None:
    """It may hold dataclasses."""
    write_atomically(path, json.dumps({"version": STATE_VERSION, **record}, default=vars).encode())


def read_record(path: Path) -> dict[str, Any] | None:
    """None if it is missing, or was cut short by a power failure."""
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    if (version := record.pop("version", None)) != STATE_VERSION:
        raise StartError(
            f"{path} has format version {version} and this sublet reads {STATE_VERSION}; "
            "run the release that wrote it"
        )
    return record


@contextmanager
def socket_address(path: Path) -> Iterator[str]:
    """A name for a Unix socket that fits in 107 bytes, however long its path."""
    folder = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


def listen_at(path: Path, mode: int) -> socket.socket:
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    with socket_address(path) as address:
        listener.bind(address)
    path.chmod(mode)
    listener.listen(1024)
    return listener
