"""Somebody at the other end of the commands' sockets."""

import fcntl
import os
import re
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sublet.system import procfs
from sublet.system.procfs import Handle

_NS_GET_OWNER_UID = 0xB704


@dataclass(frozen=True)
class Caller:
    pid: int  # 0 if it lives outside our PID namespace
    uid: int
    tell_why_waiting: Callable[[str], None]
    has_left: Callable[[], bool]

    @property
    def is_operator(self) -> bool:
        return is_operator(self.uid)

    def may_hand_over(self, process: Handle) -> bool:
        """We signal tenants as root, so nobody may make one of a process that is not theirs."""
        is_theirs = self.is_operator or self.uid in _owners_of(process.pid)
        return is_theirs and not process.has_exited()  # or the PID may be another's by now


def is_operator(uid: int) -> bool:
    return uid in (0, os.geteuid())


def _owners_of(pid: int) -> set[int]:
    """Its real and effective user, and whoever made its user namespace, as a rootless runtime."""
    found = re.search(rb"^Uid:\t(\d+)\t(\d+)", procfs.read(pid, "status"), re.MULTILINE)
    owners = set(map(int, found.groups())) if found else set()
    with suppress(OSError), Path(f"/proc/{pid}/ns/user").open("rb") as namespace:
        owners.update(struct.unpack("I", fcntl.ioctl(namespace, _NS_GET_OWNER_UID, bytes(4))))
    return owners
