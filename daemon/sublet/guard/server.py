"""Each tenant's socket. One line in, one line out, within limits that protect the other tenants."""

import asyncio
import re
import socket
from contextlib import suppress
from typing import Any

from sublet.claims import RETRY, Claims, OpenClaim
from sublet.membership import Roster
from sublet.mps.supervisor import Mps
from sublet.node import Node
from sublet.parking.spilling import Spilling
from sublet.procfs import peer_of
from sublet.survey import Survey
from sublet.tasks import RateLimit, spawn
from sublet.tenant import Tenant

MAX_LINE = 64
MAX_CONNECTIONS = 128
MESSAGES_PER_SECOND = 200
MESSAGE_BURST = 1000
SILENCE_SECONDS = 2
RETRY_SECONDS = 10  # sixteen contexts made at once take seconds
MEASURE_SECONDS = 0.5

_MESSAGE = re.compile(rb"(measure|mps|orders|allocated|refused \d{1,2}|claim \d{1,2} \d{1,16})\n")


def parse(line: bytes, gpu_count: int) -> tuple[str, int, int]:
    """A message as (verb, GPU, size). Raises ValueError."""
    if not _MESSAGE.fullmatch(line):
        raise ValueError("malformed message")
    verb, gpu, size, *_ = *line.split(), b"0", b"0"
    if int(gpu) >= gpu_count:
        raise ValueError("no such GPU")
    return verb.decode(), int(gpu), int(size)


class GuardSockets:
    def __init__(
        self, node: Node, survey: Survey, claims: Claims, mps: Mps, spilling: Spilling
    ) -> None:
        self.node = node
        self.survey = survey
        self.spilling = spilling
        self.claims = claims
        self.mps = mps
        self._serving: dict[str, asyncio.Task[None]] = {}
        node.on_arrival.append(self._open)
        node.on_departure.append(self._close)

    def _open(self, tenant: Tenant) -> None:
        listener = self.node.listeners.pop(tenant.id)
        self._serving[tenant.id] = task = spawn(_Door(self, tenant).serve(listener))
        task.add_done_callback(lambda _: listener.close())

    def _close(self, tenant: Tenant) -> None:
        if task := self._serving.pop(tenant.id, None):
            task.cancel()


class _Door:
    """One tenant's connections. Past its limits it waits in its own backlog, at no cost to us."""

    def __init__(self, sockets: GuardSockets, tenant: Tenant) -> None:
        self._sockets = sockets
        self._node = sockets.node
        self._tenant = tenant
        self._rate = RateLimit(MESSAGES_PER_SECOND, MESSAGE_BURST)
        self._places = asyncio.Semaphore(MAX_CONNECTIONS)

    async def serve(self, listener: socket.socket) -> None:
        async with asyncio.TaskGroup() as conversations:
            while True:
                await self._places.acquire()
                await self._rate.wait()
                try:
                    connection, _ = await asyncio.get_running_loop().sock_accept(listener)
                except OSError:  # out of descriptors, for now
                    self._places.release()
                else:
                    conversations.create_task(self._converse(connection))

    async def _converse(self, connection: socket.socket) -> None:
        try:
            with connection, suppress(ValueError, OSError):
                await self._answer(connection)
        finally:
            self._places.release()

    async def _answer(self, connection: socket.socket) -> None:
        verb, gpu, size = await self._receive(connection, SILENCE_SECONDS)
        uuid = list(self._tenant.shares)[gpu]
        if verb == "measure":
            cards = self._node.cards_of(self._tenant)
            await self._sockets.survey.fresh_look(cards, MEASURE_SECONDS)
            connection.send(b"done\n")
        elif verb == "mps":
            await self._sockets.mps.until_up(self._node.settings.claim_timeout)
            connection.send(b"done\n")
        elif verb == "refused":
            self._node.reporter.refused_allocation(self._tenant.subject, uuid)
        elif verb == "orders" and await self._is_member(connection):
            await self._sockets.spilling.serve(self._tenant, peer_of(connection).pid, connection)
        elif verb == "claim" and await self._is_member(connection) and uuid in self._node.cards:
            entry = self._sockets.claims.open(self._tenant, self._node.cards[uuid], size)
            allocated = False
            try:
                allocated = await self._see_through(entry, connection)
            finally:
                self._sockets.claims.close(entry, allocated)

    async def _see_through(self, entry: OpenClaim, connection: socket.socket) -> bool:
        while True:
            # A claimant that dies must not have victims taken in its name.
            message = asyncio.ensure_future(self._receive(connection, None))
            try:
                either: list[asyncio.Future[Any]] = [entry.answer, message]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                if not entry.answer.done():
                    return False
                connection.send(entry.answer.result().encode()[:700] + b"\n")
                if entry.answer.result() != RETRY:
                    return False
                verb, _, _ = await asyncio.wait_for(message, RETRY_SECONDS)
            finally:
                message.cancel()
                await asyncio.gather(message, return_exceptions=True)
            if verb != "claim":
                return verb == "allocated"
            await self._rate.wait()
            self._sockets.claims.ask_again(entry)

    async def _receive(
        self, connection: socket.socket, seconds: float | None
    ) -> tuple[str, int, int]:
        # A guard writes each message whole, and then waits for the answer.
        async with asyncio.timeout(seconds):
            line = await asyncio.get_running_loop().sock_recv(connection, MAX_LINE)
        return parse(line, len(self._tenant.shares))

    async def _is_member(self, connection: socket.socket) -> bool:
        roster, pid = Roster([self._tenant]), peer_of(connection).pid
        return bool(roster.quick_tenant_of(pid) or await asyncio.to_thread(roster.tenant_of, pid))
