"""The MPS control daemon as a process. It outlives sublet, which adopts it on its return."""

import asyncio
import logging
import os
import shutil
import signal
import subprocess
from contextlib import suppress
from dataclasses import dataclass

from sublet.nvidia.mps_control import Protocol2
from sublet.system import procfs, records
from sublet.system.cgroups import join_cgroups_of_init
from sublet.system.procfs import Handle, Identity
from sublet.system.subprocesses import HelperError
from sublet.system.tasks import exit_of

log = logging.getLogger(__name__)

QUIT_SECONDS = 5
LARGEST_LOG = 8 << 20


@dataclass
class MpsRecord:
    control: Identity
    servers: list[Identity]


class ControlDaemon:
    def __init__(self, protocol: Protocol2, detach: bool) -> None:
        self._protocol = protocol
        self._detach = detach
        self._record = protocol.folder / "daemon.json"  # tenants could forge MPS's own PID file
        self._child: subprocess.Popen[bytes] | None = None
        self.control: Handle | None = None
        self.servers: dict[int, Handle] = {}
        for folder in (protocol.client_pipes, protocol.logs):
            folder.mkdir(parents=True, exist_ok=True)
        try:
            record = records.read(self._record, MpsRecord)
        except records.DamagedError as damage:
            log.warning("%s; if MPS is running, it is not adopted", damage)
            record = None
        if record:
            self.control = Handle.reopen(record.control)
            servers = filter(None, map(Handle.reopen, record.servers))
            self.servers = {server.pid: server for server in servers}

    @property
    def exists(self) -> bool:
        return bool(self.control or self.servers)

    async def start(self, seconds: float) -> None:
        # It exits at the end of its input, so it is given the writing end to hold itself.
        reading, writing = os.pipe()
        try:
            self._remove_old_sockets()
            with (self._protocol.logs / "output.log").open("wb") as output:
                self._child = subprocess.Popen(
                    self._protocol.start_command(),
                    env=self._protocol.environment,
                    stdin=reading,
                    stdout=output,
                    stderr=output,
                    pass_fds=[writing],
                    start_new_session=True,
                    cwd="/",
                )
            self.control = Handle.open(self._child.pid)
            self._store()
            if self._detach:
                join_cgroups_of_init(self._child.pid)
        except OSError as error:
            raise HelperError(f"cannot start {self._protocol.tool}: {error}") from error
        finally:
            os.close(reading)
            os.close(writing)
        await self._until_listening(seconds)

    def _remove_old_sockets(self) -> None:
        """Tenants can write here, so anything may have the socket's name."""
        for path in list(self._protocol.pipes.rglob("control")):
            shutil.rmtree(path, ignore_errors=True)
            path.unlink(missing_ok=True)

    async def _until_listening(self, seconds: float) -> None:
        for _ in range(round(seconds / 0.01)):
            if not self.control or self.control.has_exited():
                raise HelperError("the control daemon exited at once")
            if (self._protocol.client_pipes / "control").exists():
                return
            await asyncio.sleep(0.01)
        raise HelperError(f"the control daemon did not listen within {seconds:g} s")

    def note_servers(self, pids: list[int]) -> None:
        for pid in set(pids) - self.servers.keys():
            handle, stat = Handle.open(pid), procfs.read_stat(pid)
            # Only a child of ours: a tenant can put a socket of its own in the pipe folder.
            if handle and stat and self.control and stat.parent == self.control.pid:
                self.servers[pid] = handle
                self._store()

    async def stop(self, gently: bool) -> None:
        if self.control:
            self.note_servers(await asyncio.to_thread(list, procfs.all_pids()))
        if self.control and gently:
            with suppress(HelperError):
                await self._protocol.quit(QUIT_SECONDS)
                await exit_of(self.control, QUIT_SECONDS)
        for process in filter(None, [self.control, *self.servers.values()]):
            process.send(signal.SIGKILL)
            await exit_of(process, QUIT_SECONDS)
        if self._child:
            self._child.poll()
        self.control, self.servers = None, {}
        with suppress(OSError):
            records.remove(self._record)

    def last_words(self) -> str:
        lines = []
        for name in ("output.log", "server.log"):
            with suppress(OSError):
                text = (self._protocol.logs / name).read_bytes()[-400:].decode(errors="replace")
                lines += text.splitlines()[-2:]
        return " | ".join(lines)

    def trim_logs(self) -> None:
        """MPS logs every command, ours included, and never rotates."""
        with suppress(OSError):
            for file in self._protocol.logs.iterdir():
                if file.stat().st_blocks * 512 > LARGEST_LOG:
                    os.truncate(file, 0)

    def _store(self) -> None:
        if self.control:
            servers = [server.identity for server in self.servers.values()]
            try:
                records.write(self._record, MpsRecord(self.control.identity, servers))
            except OSError as error:
                log.warning("MPS runs, but a later daemon will not find it: %s", error)
