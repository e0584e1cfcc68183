"""The files through which a guard empties the GPU faster than the driver can make host memory.

The daemon allocates their pages, so its own cgroup pays and no tenant's. Each is new, has no name
and goes to one process, whose mapping keeps it alive whatever becomes of the daemon.
"""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from sublet.system import host_memory
from sublet.system.syscalls import call
from sublet_statemachine.sizes import MIB

log = logging.getLogger(__name__)

LARGEST_CHUNK = 32 * MIB  # by which a guard may overshoot
OWN_MARGIN = 512 * MIB  # of the daemon's memory limit
SIMULATED_MOST = 512 * MIB  # since simulated memory is meant to cost next to nothing
_FSOPEN, _FSCONFIG, _FSMOUNT = 430, 431, 432
_CLOEXEC, _SET_STRING, _CREATE = 1, 1, 6


class Staging:
    def __init__(self, is_simulated: bool) -> None:
        self._most = SIMULATED_MOST if is_simulated else None
        self._lock = asyncio.Lock()
        self._folder: int | None = None
        try:
            self._folder = _mount_huge_pages()
        except OSError as error:
            log.info("spills will be slower, since no tmpfs of huge pages can be had: %s", error)

    @asynccontextmanager
    async def file_for(self, size: int) -> AsyncIterator[int | None]:
        """It may be smaller than asked, or missing. The guard moves the rest the slow way."""
        if self._folder is None:
            yield None
            return
        fd = os.open(".", os.O_TMPFILE | os.O_RDWR, 0o600, dir_fd=self._folder)
        try:
            async with self._lock:
                await asyncio.to_thread(self._allocate, fd, size + LARGEST_CHUNK)
            yield fd
        finally:
            os.close(fd)

    def _allocate(self, fd: int, size: int) -> None:
        rooms = (host_memory.room_in(*each) for each in host_memory.memory_cgroups(os.getpid()))
        size = min([size, self._most or size, *(n - OWN_MARGIN for n in rooms if n is not None)])
        with suppress(OSError):
            os.posix_fallocate(fd, 0, max(0, size) // (2 * MIB) * (2 * MIB))


def _mount_huge_pages() -> int:
    """It is mounted nowhere. With small pages, staging would take as long as it saves."""
    with os.fdopen(call(_FSOPEN, b"tmpfs", _CLOEXEC), "rb", buffering=0) as file:
        for name, value in ((b"huge", b"always"), (b"size", b"0")):
            call(_FSCONFIG, file.fileno(), _SET_STRING, name, value, 0)
        call(_FSCONFIG, file.fileno(), _CREATE, 0, 0, 0)
        return call(_FSMOUNT, file.fileno(), _CLOEXEC, 0)
