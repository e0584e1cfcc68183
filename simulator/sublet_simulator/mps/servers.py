"""The control daemon's server processes."""

import asyncio
import contextlib
import logging
import os
import signal

from sublet_simulator.mps.settings import Settings

log = logging.getLogger("server")


class ServerDied(Exception):
    pass


class Server:
    def __init__(self, name: str, uid: int, process: asyncio.subprocess.Process) -> None:
        self.name = name
        self.uid = uid
        self.pid = process.pid
        self.status = "INITIALIZING"
        self.client_count = 0
        self._process = process
        self._talking = asyncio.Lock()

    @classmethod
    async def start(cls, settings: Settings, name: str, uid: int) -> "Server":
        program = settings.driver_directory / "bin" / "nvidia-cuda-mps-server"
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(program, stdin=pipe, stdout=pipe)
        log.info("Server %d started for user %d", process.pid, uid)
        return cls(name, uid, process)

    @property
    def is_alive(self) -> bool:
        return self._process.returncode is None

    async def ask(self, request: str) -> int:
        """Has no deadline on purpose: whoever needs a stopped server hangs with it."""
        assert self._process.stdin and self._process.stdout
        async with self._talking:
            if self.is_alive:
                self._process.stdin.write(f"{request}\n".encode())
            answer = await self._process.stdout.readline()
        if not answer:
            await self._process.wait()
            raise ServerDied
        if self.status == "INITIALIZING":
            self.status = "ACTIVE"
        return int(answer)

    async def ping(self) -> int:
        """Returns the serial of the server's entry in the ledger."""
        return await self.ask("ping")

    async def stop(self) -> None:
        # Not Process.kill(), which may reap the child behind the event loop's back.
        if self.is_alive:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
        await self._process.wait()


class Servers:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._by_name: dict[str, Server] = {}
        self._starting = asyncio.Lock()

    def running(self) -> list[Server]:
        return [server for server in self._by_name.values() if server.is_alive]

    async def serving(self, name: str, uid: int) -> Server:
        """Starts one if need be. Another user's server is replaced once its clients have left."""
        if self._settings.multiuser:
            uid = 0
        while True:
            async with self._starting:
                server = self._by_name.get(name)
                if server and server.uid != uid and not server.client_count:
                    await server.stop()
                if not server or not server.is_alive:
                    server = self._by_name[name] = await Server.start(self._settings, name, uid)
                if server.uid == uid:
                    return server
            await asyncio.sleep(0.02)
