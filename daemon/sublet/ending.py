"""Ends a tenant's processes, and tells them why."""

import asyncio
import os
import signal
import stat
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from sublet.mps.supervisor import Mps
from sublet.sampler import Member
from sublet.tenant import Tenant

TELL_SECONDS = 0.02
_PSEUDO_TERMINALS = range(136, 144)


class Ender:
    def __init__(self, mps: Mps) -> None:
        self._mps = mps
        self._tellers = ThreadPoolExecutor(2, "stderr")  # a tenant's log may lie on a dead server

    def doom(self, members: Collection[Member]) -> None:
        for member in members:
            member.leave()

    async def tell(self, pids: list[int], why: str) -> None:
        told = self._tellers.submit(_tell, pids, why)
        await asyncio.wait([asyncio.wrap_future(told)], timeout=TELL_SECONDS)
        told.cancel()

    async def end(self, tenant: Tenant, members: Collection[Member], why: str) -> str | None:
        """Returns what went wrong, if anything did."""
        await self.tell([member.handle.pid for member in members], why)
        await self._mps.terminate(tenant, [member.handle for member in members])
        fault = None
        for member in members:
            try:
                member.handle.send(signal.SIGKILL)
            except PermissionError:
                member.gone_by = time.monotonic()  # stuck from now on, so others must do
                fault = f"the daemon may not signal process {member.handle.pid}"
        return fault


def _tell(pids: list[int], why: str) -> None:
    told = set()
    for pid in pids:
        with suppress(OSError):
            place = os.open(f"/proc/{pid}/fd/2", os.O_PATH)
            try:
                file = os.fstat(place)
                if (file.st_dev, file.st_ino) not in told and _is_log_of(pid, file):
                    told.add((file.st_dev, file.st_ino))
                    _append(place, f"sublet: {why}\n")
            finally:
                os.close(place)


def _is_log_of(pid: int, file: os.stat_result) -> bool:
    """We write as root, so a tenant must not be able to aim that at somebody else's file."""
    if stat.S_ISREG(file.st_mode):
        return file.st_uid == Path(f"/proc/{pid}").stat().st_uid and bool(file.st_mode & 0o200)
    is_terminal = stat.S_ISCHR(file.st_mode) and os.major(file.st_rdev) in _PSEUDO_TERMINALS
    return is_terminal or stat.S_ISFIFO(file.st_mode)


def _append(place: int, line: str) -> None:
    flags = os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY
    fd = os.open(f"/proc/self/fd/{place}", flags)
    try:
        os.write(fd, line.encode())
    finally:
        os.close(fd)
