"""The control daemon's side of its clients. driver/cuda/mps.c is the other.

A client sends lines: `attach SERIAL` first, then `open GPU` and `close GPU` around each context,
`busy` and `idle` around its kernels, and `evict SERIAL...` when it runs out of memory. Each but
`busy` gets a REPLY. A final reply may come unasked, and is the result of all its later calls.
Serials and GPU numbers are the ledger's.
"""

import asyncio
import contextlib
import logging
import os
import signal
import struct
from collections import Counter
from dataclasses import dataclass, field

from sublet_simulator.mps.servers import Server, ServerDied, Servers
from sublet_simulator.mps.settings import Endpoint, Settings

log = logging.getLogger("control")
server_log = logging.getLogger("server")

REPLY = struct.Struct("4Q")
SUCCESS = 0
OUT_OF_MEMORY = 2
LAUNCH_FAILED = 719
RPC_FAILURE = 806
SERVER_NOT_READY = 807
TOO_MANY_CLIENTS = 808
TERMINATED = 810


@dataclass(eq=False)
class Client:
    pid: int  # 0 when it is outside the daemon's PID namespace.
    uid: int
    serial: int
    endpoint: Endpoint
    writer: asyncio.StreamWriter
    server: Server | None = None
    contexts: Counter[int] = field(default_factory=Counter)
    is_busy: bool = False
    is_dropped: bool = False

    def reply(self, result: int, server_serial: int = 0) -> None:
        if not self.is_dropped:
            percentage = self.endpoint.thread_percentage
            self.writer.write(REPLY.pack(result, False, server_serial, percentage))

    def drop(self, error: int) -> None:
        if not self.is_dropped:
            self.writer.write(REPLY.pack(error, True, 0, 0))
        self.is_dropped = True


class Clients:
    def __init__(self, settings: Settings, servers: Servers) -> None:
        self.accepting = True
        self._settings = settings
        self._servers = servers
        self._attached: list[Client] = []

    def listed(self) -> list[Client]:
        return [client for client in self._attached if not client.server or client.server.is_alive]

    def of(self, server: Server) -> list[Client]:
        return [client for client in self._attached if client.server is server]

    async def serve(self, client: Client, reader: asyncio.StreamReader) -> None:
        if client.endpoint.shares_context and self.accepting:
            client.server = await self._servers.serving(client.endpoint.server, client.uid)
        server = client.server
        if not self.accepting or (server and server.status == "FAULT"):
            client.reply(SERVER_NOT_READY)
            return
        log.info("NEW CLIENT %d from user %d", client.pid, client.uid)
        self._attached.append(client)
        if server:
            server.client_count += 1
        try:
            client.reply(SUCCESS, await server.ping() if server else 0)
            async for line in reader:
                await self._handle(client, line.decode().split())
        except ServerDied:
            client.drop(RPC_FAILURE)
        finally:
            await self._leave(client)

    async def terminate(self, client: Client) -> None:
        if client.server:
            await client.server.ping()
        server_log.info("Client %d terminated", client.pid)
        client.drop(TERMINATED)

    async def _handle(self, client: Client, words: list[str]) -> None:
        match words:
            case ["open", gpu]:
                client.reply(await self._open(client, int(gpu)))
            case ["close", gpu]:
                client.contexts -= Counter([int(gpu)])
                await self._release_if_unused(client.server, int(gpu))
                client.reply(SUCCESS)
            case ["busy"]:
                client.is_busy = True
            case ["idle"]:
                if client.server:
                    await client.server.ping()
                client.is_busy = False
                client.reply(SUCCESS)
            case ["evict", *serials]:
                client.reply(await self._evict_one({int(serial) for serial in serials}))

    def _contexts_on(self, server: Server, gpu: int) -> int:
        return sum(client.contexts[gpu] for client in self.of(server))

    async def _open(self, client: Client, gpu: int) -> int:
        server = client.server
        if server and self._contexts_on(server, gpu) >= self._settings.max_contexts:
            return TOO_MANY_CLIENTS
        # Counted first, so that a neighbour who leaves meanwhile does not release the GPU.
        client.contexts[gpu] += 1
        result = await server.ask(f"hold {gpu}") if server else SUCCESS
        if result != SUCCESS:
            client.contexts -= Counter([gpu])
        return result

    async def _release_if_unused(self, server: Server | None, gpu: int) -> None:
        if server and not self._contexts_on(server, gpu):
            await server.ask(f"release {gpu}")

    async def _evict_one(self, candidates: set[int]) -> int:
        for victim in self.listed() if self._settings.memacct else []:
            if victim.serial in candidates and victim.pid and not victim.is_dropped:
                log.info("memacct: evicting client %d", victim.pid)
                victim.drop(TERMINATED)
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(victim.pid, signal.SIGKILL)
                return SUCCESS
        return OUT_OF_MEMORY

    async def _leave(self, client: Client) -> None:
        self._attached.remove(client)
        log.info("Client %d exited", client.pid)
        server = client.server
        if not server:
            return
        server.client_count -= 1
        if client.is_busy and not client.is_dropped:
            server_log.info("Client %d died with work on the GPU: status is FAULT", client.pid)
            server.status = "FAULT"
            for neighbour in self.of(server):
                neighbour.drop(LAUNCH_FAILED)
        if server.status == "FAULT" and not server.client_count:
            server.status = "ACTIVE"
        with contextlib.suppress(ServerDied):
            for gpu in client.contexts:
                await self._release_if_unused(server, gpu)
