"""The control daemon: starting, accepting connections and quitting."""

import asyncio
import contextlib
import fcntl
import functools
import logging
import os
import signal
import socket
import struct
import sys
import threading
from pathlib import Path

from sublet_simulator.mps import commands, sockets
from sublet_simulator.mps.clients import Client, Clients
from sublet_simulator.mps.servers import ServerDied, Servers
from sublet_simulator.mps.settings import Endpoint, Settings

log = logging.getLogger("control")
CREDENTIALS = struct.Struct("iII")


def start(settings: Settings, *, in_background: bool) -> int:
    settings.pipe_directory.mkdir(parents=True, exist_ok=True)
    pid_file = os.open(settings.pipe_directory / sockets.PID_FILE, os.O_RDWR | os.O_CREAT, 0o644)
    try:
        fcntl.flock(pid_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        print("An instance of this daemon is already running", file=sys.stderr)
        return 1
    _open_logs()
    # Listening before the fork means that the daemon can be reached as soon as `-d` returns.
    listeners = {endpoint: sockets.listen(endpoint.directory) for endpoint in settings.endpoints}
    pid = os.fork() if in_background else os.getpid()
    if pid:
        os.ftruncate(pid_file, 0)
        os.write(pid_file, f"{pid}\n".encode())
        if in_background:
            return 0
    else:
        os.setsid()
        for stream in range(3):
            os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    Path("/proc/self/comm").write_text(Path(sys.argv[0]).name)
    watch_stdin = settings.protocol == 3 and not in_background
    asyncio.run(Control(settings).run(listeners, watch_stdin=watch_stdin))
    return 0


def _open_logs() -> None:
    directory = Path(os.environ.get("CUDA_MPS_LOG_DIRECTORY", "/var/log/nvidia-mps"))
    try:
        for name in ("control", "server"):
            handler = logging.FileHandler(directory / f"{name}.log")
            layout = f"[%(asctime)s {name.title()} %(process)d] %(message)s"
            handler.setFormatter(logging.Formatter(layout))
            logging.getLogger(name).addHandler(handler)
            logging.getLogger(name).setLevel(logging.INFO)
    except OSError:
        print(f"Warning: cannot write log files to {directory}", file=sys.stderr)


class Control:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._servers = Servers(settings)
        self._clients = Clients(settings, self._servers)
        self._quitting = asyncio.Event()
        self._finished = asyncio.Event()

    async def run(self, listeners: dict[Endpoint, socket.socket], *, watch_stdin: bool) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._quitting.set)
        if watch_stdin:
            threading.Thread(target=self._watch_stdin, args=[loop], daemon=True).start()
        log.info("Start")
        for name in self._settings.declared_servers:
            with contextlib.suppress(ServerDied):
                await (await self._servers.serving(name, os.getuid())).ping()
        for endpoint, listener in listeners.items():
            await asyncio.start_server(functools.partial(self._accept, endpoint), sock=listener)
        await self._quitting.wait()
        self._clients.accepting = False
        for server in self._servers.running():
            await server.stop()
        for endpoint in listeners:
            (endpoint.directory / "control").unlink(missing_ok=True)
        (self._settings.pipe_directory / sockets.PID_FILE).unlink(missing_ok=True)
        log.info("Exit")
        self._finished.set()
        await asyncio.sleep(0)  # Lets whoever asked for this have their answer.

    def _watch_stdin(self, loop: asyncio.AbstractEventLoop) -> None:
        # Unbuffered, since a buffer's lock held by this thread would abort the interpreter's exit.
        for line in os.fdopen(0, "rb", buffering=0):
            if line.strip() == b"quit":
                break
        loop.call_soon_threadsafe(self._quitting.set)

    async def _accept(
        self, endpoint: Endpoint, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        peer = writer.get_extra_info("socket")
        credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size)
        pid, uid, _ = CREDENTIALS.unpack(credentials)
        # Python 3.11 prints a traceback for a connection that is cancelled at exit.
        with (
            contextlib.closing(writer),
            contextlib.suppress(ConnectionError, asyncio.CancelledError),
        ):
            match (await reader.readline()).decode(errors="replace").split():
                case ["attach", serial]:
                    client = Client(pid, uid, int(serial), endpoint, writer)
                    await self._clients.serve(client, reader)
                case ["command", *words]:
                    try:
                        answer = ["ok", *await self._command(words)]
                    except commands.Refused as refusal:
                        answer = ["refused", str(refusal)]
                    writer.write("\n".join(answer).encode())

    async def _command(self, words: list[str]) -> list[str]:
        match words:
            case ["quit"]:
                return await self._quit(None if self._settings.protocol == 2 else 0)
            case ["quit", "-t", seconds] if seconds.isdecimal():
                return await self._quit(int(seconds))
        if self._settings.protocol == 2:
            return await commands.run_v2(words, self._servers, self._clients)
        return await commands.run_v3(words, self._settings, self._servers, self._clients)

    async def _quit(self, patience: int | None) -> list[str]:
        self._clients.accepting = False
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while self._clients.listed():
                    await asyncio.sleep(0.01)
        self._quitting.set()
        await self._finished.wait()
        return []
