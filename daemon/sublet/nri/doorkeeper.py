"""Posts the doorkeeper: a second NRI plugin that outlives the daemon, and refuses in its absence.

A runtime creates a container even if a plugin is away. The doorkeeper comes after the daemon, and
refuses each fractional container that does not bear the daemon's mark. It is started at once, and
is also put among the runtime's own plugins, so that a restart or a reboot leaves no gap.
"""

import asyncio
import fcntl
import logging
import os
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from sublet.nri.preinstalling import START, preinstall
from sublet.settings import StateDir
from sublet.system.cgroups import join_cgroups_of_init
from sublet.system.files import socket_address, write_atomically

log = logging.getLogger(__name__)

WATCH_SECONDS = 1
START_SECONDS = 10


class Doorkeeper:
    def __init__(self, state: StateDir, nri_socket: Path, plugins: Path, prefix: str) -> None:
        self._state = state
        self._socket = nri_socket
        self._plugins = plugins
        self._prefix = prefix
        self._is_installed = False
        self._child: subprocess.Popen[bytes] | None = None
        self.fault: str | None = "not posted yet"

    async def run(self, is_runtime_there: Callable[[], bool]) -> None:
        while True:
            while not is_runtime_there():
                await asyncio.sleep(0.05)
            try:
                await self.post()
                self.fault = None
            except OSError as error:
                self.fault, self._is_installed = f"cannot be posted: {error}", False
            await asyncio.sleep(WATCH_SECONDS)

    async def post(self) -> None:
        """Returns once one is on duty. Raises OSError."""
        if not self._is_installed:
            await asyncio.to_thread(self._instruct)
        if self._child:
            self._child.poll()
        if not self._is_on_duty():
            await self._put_on_duty()
        if not self._is_installed:
            await asyncio.to_thread(self._preinstall)
            self._is_installed = True

    async def _put_on_duty(self) -> None:
        self._child = child = self._start()
        for _ in range(START_SECONDS * 100):
            await asyncio.sleep(0.01)
            if self._is_on_duty():
                return
            if child.poll() is not None:
                break
        child.kill()
        child.wait()
        raise OSError("the runtime did not take it on")

    def _instruct(self) -> None:
        folder = self._state.doorkeeper
        folder.mkdir(0o700, exist_ok=True)
        (folder / "on-duty").touch()
        write_atomically(folder / "prefix", self._prefix.encode(), sync=True)

    def _preinstall(self) -> None:
        try:
            preinstall(self._plugins, self._state.root)
        except OSError as error:
            log.warning(
                "the doorkeeper cannot be put in %s (%s), so a fractional container can start "
                "with no cap just after the runtime does; set --nri-plugin-dir and the runtime's "
                "own setting to a folder that can be written",
                self._plugins,
                error,
            )

    def _is_on_duty(self) -> bool:
        with (self._state.doorkeeper / "on-duty").open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def _start(self) -> subprocess.Popen[bytes]:
        with socket.socket(socket.AF_UNIX) as connection, socket_address(self._socket) as address:
            connection.setblocking(False)
            connection.connect(address)
            child = subprocess.Popen(
                [sys.executable, "-Xutf8", "-c", START, self._state.root, "--leave-container"],
                env={**os.environ, "NRI_PLUGIN_SOCKET": str(connection.fileno())},
                pass_fds=[connection.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
                cwd="/",
            )
        with suppress(ProcessLookupError):
            join_cgroups_of_init(child.pid)
        return child


if __name__ == "__main__":  # the chart does this before it replaces a release that had none
    state, nri_socket, plugins = map(Path, sys.argv[1:4])
    asyncio.run(Doorkeeper(StateDir(state), nri_socket, plugins, sys.argv[4]).post())
