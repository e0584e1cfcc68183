"""The files through which a guard empties the GPU faster than the driver can make host memory.

The daemon allocates their pages, so its own cgroup pays and no tenant's. Each is new, has no name
and goes to one process, whose mapping keeps it alive whatever becomes of the daemon.
"""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress

from sublet.system import host_memory
from sublet.system.syscalls import call
from sublet.system.tasks import spawn
from sublet_statemachine.sizes import MIB

log = logging.getLogger(__name__)

FILE_SIZE = 512 * MIB
MOST_FILES = 64  # that a guard takes with one order
CHUNK = 32 * MIB  # by which a guard may overshoot, and which may not fit at the end of a file
OWN_MARGIN = 512 * MIB  # of the daemon's memory limit
_FSOPEN, _FSCONFIG, _FSMOUNT = 430, 431, 432
_CLOEXEC, _SET_STRING, _CREATE = 1, 1, 6


class Staging:
    def __init__(self, is_simulated: bool) -> None:
        # Simulated memory is meant to cost next to nothing.
        self._file_size = FILE_SIZE // 8 if is_simulated else FILE_SIZE
        self._most = 3 * self._file_size if is_simulated else 1 << 60
        self._threads = ThreadPoolExecutor(8, "staging")
        self._lock = asyncio.Lock()  # so that two do not count on the same room
        self._ready: list[int] = []
        self._is_clearing = False
        self._folder: int | None = None
        try:
            self._folder = _mount_huge_pages()
        except OSError as error:
            log.info("spills will be slower, since no tmpfs of huge pages can be had: %s", error)

    @property
    def ready(self) -> int:
        return len(self._ready) * self._file_size

    def keep_ready(self, size: int, may_grow: bool) -> None:
        """Goes some way towards that much, in files whose pages are cleared already."""
        size = min(size, self._most - self._file_size)
        while self.ready > size + self._file_size * bool(size):
            self._threads.submit(os.close, self._ready.pop())
        is_short = self.ready + self._file_size <= size
        if is_short and may_grow and self._folder is not None and not self._is_clearing:
            self._is_clearing = True
            spawn(self._make_ready(size))

    async def _make_ready(self, size: int) -> None:
        try:
            while self.ready + self._file_size <= size and not self._lock.locked():
                if _own_room() < self._file_size or not (
                    made := await self._make([self._file_size])
                ):
                    return
                await asyncio.get_running_loop().run_in_executor(self._threads, _clear, made[0])
                self._ready += made
        finally:
            self._is_clearing = False

    @asynccontextmanager
    async def files_for(self, size: int) -> AsyncIterator[list[int]]:
        """They may hold less than that, or nothing. The guard moves the rest the slow way."""
        size = min(size + CHUNK * (1 + size // FILE_SIZE), self._most) if size else 0
        files: list[int] = []
        while self._ready and size > self._file_size // 2 and len(files) < MOST_FILES // 2:
            files.append(self._ready.pop())
            size -= self._file_size
        try:
            if size > 0 and self._folder is not None:
                async with self._lock:
                    files += await self._make(_divide(min(size, _own_room())))
            yield files
        finally:
            for fd in files:
                self._threads.submit(os.close, fd)

    async def _make(self, sizes: list[int]) -> list[int]:
        """Side by side, since some kernels clear the pages here."""
        loop = asyncio.get_running_loop()
        making = (loop.run_in_executor(self._threads, self._allocate, size) for size in sizes)
        return [fd for fd in await asyncio.gather(*making) if fd is not None]

    def _allocate(self, size: int) -> int | None:
        with suppress(OSError):
            fd = os.open(".", os.O_TMPFILE | os.O_RDWR, 0o600, dir_fd=self._folder)
            with suppress(OSError):
                os.posix_fallocate(fd, 0, size)
                return fd
            os.close(fd)
        return None


def _divide(size: int) -> list[int]:
    each = max(FILE_SIZE, -(-size // (MOST_FILES // 2 * CHUNK)) * CHUNK)
    return [min(each, -(-(size - at) // CHUNK) * CHUNK) for at in range(0, size, each)]


def _clear(fd: int) -> None:
    """Not through a mapping, whose lock would hold up the daemon's other threads."""
    zeros = bytes(2 * MIB)
    for at in range(0, os.fstat(fd).st_size, len(zeros)):
        os.pwrite(fd, zeros, at)


def _own_room() -> int:
    rooms = (host_memory.room_in(*each) for each in host_memory.memory_cgroups(os.getpid()))
    return min((room - OWN_MARGIN for room in rooms if room is not None), default=1 << 60)


def _mount_huge_pages() -> int:
    """It is mounted nowhere. With small pages, staging would take as long as it saves."""
    with os.fdopen(call(_FSOPEN, b"tmpfs", _CLOEXEC), "rb", buffering=0) as file:
        for name, value in ((b"huge", b"always"), (b"size", b"0")):
            call(_FSCONFIG, file.fileno(), _SET_STRING, name, value, 0)
        call(_FSCONFIG, file.fileno(), _CREATE, 0, 0, 0)
        return call(_FSMOUNT, file.fileno(), _CLOEXEC, 0)
