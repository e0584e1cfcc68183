"""Which process owns which slot of a ledger. guard/pages.h describes the two locks."""

import fcntl
import os
import struct
from collections.abc import Iterable
from typing import IO, NamedTuple

from sublet.system import procfs

LASTING_LOCK_STEP = 1 << 32
_FLOCK = struct.Struct("hhqqi4x")


class _Lock(NamedTuple):
    length: int
    pid: int  # in our PID namespace


class SlotOwners:
    def __init__(self, ledger: IO[bytes]) -> None:
        self._ledger = ledger
        self._unnamed: dict[tuple[int, int], int] = {}  # PID, by slot and the process's own PID

    def find(self, live_slots: Iterable[int], candidates: Iterable[int]) -> dict[int, int]:
        """Slots by PID. One that has closed its descriptors is looked for among the candidates."""
        owners, unnamed = {}, []
        for slot in live_slots:
            if lock := self._lock_at(slot):
                owners[lock.pid] = slot
            elif lock := self._lock_at((slot + 1) * LASTING_LOCK_STEP):
                unnamed.append((slot, lock.length))
        known = {key: self._unnamed[key] for key in unnamed if key in self._unnamed}
        if len(known) < len(unnamed):
            pids = {procfs.own_pid_of(pid): pid for pid in candidates if pid not in owners}
            known |= {(slot, own): pids[own] for slot, own in unnamed if own in pids}
        self._unnamed = known
        return {pid: slot for (slot, _), pid in known.items()} | owners

    def _lock_at(self, offset: int) -> _Lock | None:
        question = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, offset, 1, 0)
        kind, _, _, length, pid = _FLOCK.unpack(fcntl.fcntl(self._ledger, fcntl.F_GETLK, question))
        return None if kind == fcntl.F_UNLCK else _Lock(length, pid)
