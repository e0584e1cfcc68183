"""Processes as the kernel sees them."""

import io
import os
import re
import select
import signal
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

from sublet.system import pidfds

_PF_EXITING = 0x4
_SIGKILL_PENDING = 1 << (signal.SIGKILL - 1)
# CRI-O's monitor lives outside the container, in a cgroup that is named after it too.
_CONTAINER_ID = re.compile(rb"(?<!crio-conmon-)[0-9a-f]{64}")


@dataclass(frozen=True)
class Stat:
    parent: int
    started: int  # clock ticks after boot
    exiting: bool


def read_stat(task: int | str) -> Stat | None:
    try:
        fields = read(task, "stat").rpartition(b")")[2].split()
        exiting = int(fields[6]) & _PF_EXITING or int(fields[28]) & _SIGKILL_PENDING
    except IndexError:
        return None
    return Stat(parent=int(fields[1]), started=int(fields[19]), exiting=bool(exiting))


def read(pid: int | str, name: str) -> bytes:
    """One of a process's files; empty if it is gone or not ours to read."""
    try:
        with io.FileIO(f"/proc/{pid}/{name}") as file:
            return file.readall()
    except OSError:
        return b""


def search(pid: int, name: str, pattern: re.Pattern[bytes]) -> list[str]:
    """In one of a process's files. Those of a main thread that has ended alone say nothing."""
    found = pattern.findall(read(pid, name))
    if not found and (leader := read_stat(pid)) and leader.exiting:
        with suppress(OSError):
            threads = (each.name for each in Path(f"/proc/{pid}/task").iterdir())
            other = next((each for each in threads if each != str(pid)), pid)
            found = pattern.findall(read(f"{pid}/task/{other}", name))
    return [each.decode() for each in found]


def container_ids(pid: int) -> list[str]:
    """Outermost first. A container may name the cgroups below its own as it likes."""
    return search(pid, "cgroup", _CONTAINER_ID)


def own_pid_of(pid: int) -> int:
    """What the process takes its PID to be."""
    found = re.search(rb"^NSpid:.*\b(\d+)$", read(pid, "status"), re.MULTILINE)
    return int(found[1]) if found else pid


def all_pids() -> Iterator[int]:
    return (int(entry.name) for entry in os.scandir("/proc") if entry.name.isdigit())


@cache
def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


@dataclass(frozen=True)
class Identity:
    """Names one process for good, which a PID does not."""

    pid: int
    started: int
    boot: str


class Handle:
    """A process held by a pidfd, so that a signal never reaches another one with its PID."""

    def __init__(self, fd: int, identity: Identity) -> None:
        self.fd = fd
        self.identity = identity
        self.pid = identity.pid

    def __del__(self) -> None:
        os.close(self.fd)

    @classmethod
    def open(cls, pid: int) -> Self | None:
        try:
            fd = pidfds.open_process(pid)
        except OSError:
            return None
        stat = read_stat(pid)
        handle = cls(fd, Identity(pid, stat.started if stat else 0, _boot_id()))
        return None if handle.has_exited() else handle

    @classmethod
    def reopen(cls, identity: Identity) -> Self | None:
        handle = cls.open(identity.pid)
        return handle if handle and handle.identity == identity else None

    @classmethod
    def exited(cls, pid: int) -> Self:
        """Stands for a process that is gone: its descriptor is readable, as its pidfd would be."""
        return cls(os.eventfd(1), Identity(pid, 0, _boot_id()))

    def has_exited(self) -> bool:
        poll = select.poll()
        poll.register(self.fd, select.POLLIN)
        return bool(poll.poll(0))

    def is_leaving(self) -> bool:
        leader = read_stat(self.pid)
        if leader is None or self.has_exited():
            return True
        if not leader.exiting:
            return False
        # The main thread may have ended alone.
        with suppress(OSError):
            threads = [f"{self.pid}/task/{t.name}" for t in os.scandir(f"/proc/{self.pid}/task")]
            return all(stat is None or stat.exiting for stat in map(read_stat, threads))
        return True

    def send(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            pidfds.send_signal(self.fd, number)


@dataclass(frozen=True)
class Peer:
    pid: int  # 0 if it lives outside our PID namespace
    uid: int


def peer_of(connection: socket.socket) -> Peer:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    pid, uid, _ = struct.unpack("iII", credentials)
    return Peer(pid, uid)
