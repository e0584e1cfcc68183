"""Each tenant's socket. One line in, one line out, within limits that protect the other tenants."""

import asyncio
import logging
import socket
from contextlib import ExitStack, suppress
from typing import Any

from sublet.actions.orders import Orders
from sublet.enforce.enforcer import Enforcer
from sublet.guard import beacons
from sublet.guard.messages import MAX_LINE, RETRY, parse
from sublet.node.membership import TenantIndex
from sublet.node.node import Node
from sublet.node.tenant import Tenant
from sublet.observe.survey import Survey
from sublet.reporting.reports import Notice
from sublet.services.mps import Mps
from sublet.system.procfs import Handle, peer_of
from sublet.system.tasks import RateLimit, spawn
from sublet_statemachine.admission import Share
from sublet_statemachine.sizes import format_size

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 128
MESSAGES_PER_SECOND = 200
MESSAGE_BURST = 1000
SILENCE_SECONDS = 2
RETRY_SECONDS = 10  # sixteen contexts made at once take seconds
MEASURE_SECONDS = 0.5


class GuardSockets:
    def __init__(
        self, node: Node, survey: Survey, enforcer: Enforcer, mps: Mps, orders: Orders
    ) -> None:
        self.node = node
        self.survey = survey
        self.orders = orders
        self.enforcer = enforcer
        self.claims = enforcer.claims
        self.mps = mps
        self._serving: dict[str, _TenantSocket] = {}
        node.tenants.on_arrival.append(self._open)
        node.tenants.on_departure.append(self._close)

    def _open(self, tenant: Tenant) -> None:
        self._serving[tenant.id] = _TenantSocket(self, tenant)

    def _close(self, tenant: Tenant) -> None:
        if serving := self._serving.pop(tenant.id, None):
            serving.close()


class _TenantSocket:
    """One tenant's connections. Past its limits it waits in its own backlog, at no cost to us."""

    def __init__(self, sockets: GuardSockets, tenant: Tenant) -> None:
        self._sockets = sockets
        self._node = sockets.node
        self._tenant = tenant
        self._rate = RateLimit(MESSAGES_PER_SECOND, MESSAGE_BURST)
        self._places = asyncio.Semaphore(MAX_CONNECTIONS)
        self._explained: set[tuple[bool, Share]] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        listener = tenant.binding.listener
        self._keep(serving := spawn(self._serve(listener)))
        serving.add_done_callback(lambda _: listener.close())

    def _keep(self, task: asyncio.Task[None]) -> None:
        """Not past its end, or the cycle would keep the tenant's descriptors open."""
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def close(self) -> None:
        """The group would cancel its tasks only after another step for a tenant that is gone."""
        for task in self._tasks:
            task.cancel()

    async def _serve(self, listener: socket.socket) -> None:
        async with asyncio.TaskGroup() as conversations:
            while True:
                await self._places.acquire()
                await self._rate.wait()
                try:
                    connection, _ = await asyncio.get_running_loop().sock_accept(listener)
                except OSError:  # out of descriptors, for now
                    self._places.release()
                    await asyncio.sleep(0.05)
                else:
                    self._keep(conversations.create_task(self._converse(connection)))

    async def _converse(self, connection: socket.socket) -> None:
        try:
            with connection, suppress(ValueError, OSError):
                await self._answer(connection)
        except Exception:  # the tenant's other conversations must go on
            log.exception("a message of %s was not answered", self._tenant.name)
        finally:
            self._places.release()

    async def _answer(self, connection: socket.socket) -> None:
        verb, gpu, size = await self._receive(connection, SILENCE_SECONDS)
        uuid = list(self._tenant.shares)[gpu]
        if verb == "measure":
            gpus = self._node.gpus.of(self._tenant)
            await self._sockets.survey.fresh_look(gpus, MEASURE_SECONDS, only=self._tenant)
            connection.send(b"done\n")
        elif verb == "mps":
            await self._sockets.mps.until_up(self._node.settings.claim_timeout)
            connection.send(b"done\n")
        elif verb in ("capped", "crowded", "refused"):  # the last is release 8b330cf's for both
            self._node.reporter.refused_allocation(self._tenant.id, uuid)
            if verb != "refused":
                self._explain_refusal(uuid, size, is_capped=verb == "capped")
        elif verb == "orders" and await self._is_member(connection):
            await self._sockets.orders.serve(self._tenant, peer_of(connection).pid, connection)
        elif verb == "beacons" and (seating := self._sockets.enforcer.turns.seatings.get(uuid)):
            beacons.send_all(connection, seating.beacons)
        elif verb == "beacon" and self._tenant.fraction.compute.request:
            await self._hand_out_beacon(uuid, connection)
        elif verb in ("overflow", "regrow"):
            await self._sockets.survey.fresh_look(self._node.gpus.of(self._tenant), MEASURE_SECONDS)
            why = self._sockets.enforcer.why_no_overflow(
                self._tenant, uuid, size, verb == "overflow"
            )
            connection.send(f"{f'the GPU is full, and {why}' if why else RETRY}\n".encode())
        elif verb == "claim" and await self._is_member(connection) and uuid in self._node.gpus:
            claim = self._sockets.claims.open(self._tenant, uuid, size)
            allocated = False
            try:
                allocated = await self._see_through(claim, connection)
            finally:
                self._sockets.claims.close(claim, allocated)

    def _explain_refusal(self, uuid: str, size: int, is_capped: bool) -> None:
        share = self._tenant.shares[uuid]
        if (is_capped, share) in self._explained:
            return
        self._explained.add((is_capped, share))
        text = (
            f"the limit of {format_size(share.limit)} refused an allocation of "
            f"{format_size(size)}. Raise the limit, or use less"
            if is_capped
            else f"a full GPU refused an allocation of {format_size(size)}: what goes beyond the "
            f"request of {format_size(share.request)} is only lent while it is free. "
            "Raise the request"
        )
        self._node.reporter.notice(Notice("AllocationRefused", text, self._tenant.subject))

    async def _hand_out_beacon(self, uuid: str, connection: socket.socket) -> None:
        process = Handle.open(peer_of(connection).pid)
        if not process or not await self._is_member(connection):
            return
        with ExitStack() as unless_kept:
            file = unless_kept.enter_context(beacons.new_file())
            socket.send_fds(connection, [bytes(2)], [file.fileno()])
            await self._receive(connection, SILENCE_SECONDS)
            beacons.seal(file)
            seating = self._sockets.enforcer.turns.seatings.get(uuid)
            if seating and seating.add_beacon(self._tenant, process, file):
                unless_kept.pop_all()

    async def _see_through(self, claim: str, connection: socket.socket) -> bool:
        while True:
            answer = self._sockets.claims.answers[claim]
            # A claimant that dies must not have victims taken in its name.
            message = asyncio.ensure_future(self._receive(connection, None))
            try:
                either: list[asyncio.Future[Any]] = [answer, message]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                if not answer.done():
                    return False
                connection.send(answer.result().encode()[:700] + b"\n")
                if answer.result() != RETRY:
                    return False
                verb, _, _ = await asyncio.wait_for(message, RETRY_SECONDS)
            finally:
                message.cancel()
                await asyncio.gather(message, return_exceptions=True)
            if verb != "claim":
                return verb == "allocated"
            await self._rate.wait()
            self._sockets.claims.ask_again(claim)

    async def _receive(
        self, connection: socket.socket, seconds: float | None
    ) -> tuple[str, int, int]:
        # A guard writes each message whole, and then waits for the answer.
        async with asyncio.timeout(seconds):
            line = await asyncio.get_running_loop().sock_recv(connection, MAX_LINE)
        return parse(line, len(self._tenant.shares))

    async def _is_member(self, connection: socket.socket) -> bool:
        index, pid = TenantIndex.of([self._tenant]), peer_of(connection).pid
        return bool(index.quick_tenant_of(pid) or await asyncio.to_thread(index.tenant_of, pid))
