"""Gives orders to the guards that can move memory. Their ledgers say what they have done."""

import asyncio
import socket
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum

from sublet.actions.staging import Staging
from sublet.node.node import Node
from sublet.node.tenant import Tenant
from sublet.system.procfs import Handle

MOST_PROCESSES = 64  # of one tenant
LONGEST_ANSWER = 128
CALL_SECONDS = 1  # a guard takes a moment to call, when it is new or when the daemon is
TRIES = 3


class OrderError(Exception):
    pass


@dataclass(frozen=True)
class Order:
    verb: str
    deadline: float
    size: int = 0
    gpu: str | None = None
    staged: int = 0  # how much it will move out


class _HungUp(Enum):
    """The process has ended, or its program has closed descriptors that are the guard's."""

    UNREAD = "before it read the order"
    UNANSWERED = "before it answered"


@dataclass
class _Line:
    connection: socket.socket
    answer: asyncio.Future[str | _HungUp] | None = None  # to the order under way

    def hear(self, answer: str | _HungUp) -> bool:
        if self.answer is None or self.answer.done():
            return False
        self.answer.set_result(answer)
        return True


class Orders:
    def __init__(self, node: Node, staging: Staging) -> None:
        self._lines: defaultdict[str, dict[int, _Line]] = defaultdict(dict)
        self._staging = staging
        node.tenants.on_departure.append(self._forget)

    def _forget(self, tenant: Tenant) -> None:
        self._lines.pop(tenant.id, None)

    def taken_by(self, tenant: str) -> Collection[int]:
        """The PIDs whose guards wait for orders."""
        return self._lines.get(tenant, ())

    async def serve(self, tenant: Tenant, pid: int, connection: socket.socket) -> None:
        """Lasts as long as the connection."""
        lines, loop = self._lines[tenant.id], asyncio.get_running_loop()
        if len(lines) >= MOST_PROCESSES or pid in lines:
            return
        lines[pid] = line = _Line(connection)
        try:
            while answer := await loop.sock_recv(connection, LONGEST_ANSWER):
                if not line.hear(ascii(answer.decode(errors="replace").strip())[1:-1]):
                    return  # no guard speaks unasked
        except ConnectionResetError:
            line.hear(_HungUp.UNREAD)
        finally:
            del lines[pid]
            line.hear(_HungUp.UNANSWERED)

    async def give(self, tenant: Tenant, pid: int, order: Order) -> None:
        """Raises OrderError."""
        for _ in range(TRIES):
            soon = min(order.deadline, time.monotonic() + CALL_SECONDS)
            await self.until_listening(tenant, pid, soon)
            if (answer := await self._send(tenant, pid, order)) is not _HungUp.UNREAD:
                break
        if isinstance(answer, _HungUp):
            await self.until_listening(tenant, pid, order.deadline)
            if order.verb != "spill":  # of which the driver's figures tell
                raise OrderError(f"the program closed its guard's socket {answer.value}")
        elif answer != "done":
            raise OrderError(answer)

    async def _send(self, tenant: Tenant, pid: int, order: Order) -> str | _HungUp:
        async with self._staging.files_for(order.staged) as files:
            if not (line := self._lines.get(tenant.id, {}).get(pid)):
                return _HungUp.UNREAD
            seconds = max(0, order.deadline - time.monotonic())
            gpu = list(tenant.shares).index(order.gpu) if order.gpu else 0
            # The guard gives up a little sooner, so that it can tell us why.
            text = f"{order.verb} {order.size} {round(seconds * 800)} {gpu}\n"
            answer = line.answer = asyncio.Future[str | _HungUp]()
            try:
                socket.send_fds(line.connection, [text.encode()], files)
            except OSError:
                await asyncio.sleep(0.01)  # for `serve` to find that out
                return _HungUp.UNREAD
        try:
            return await asyncio.wait_for(answer, seconds)
        except TimeoutError:
            # A late answer must not be taken for that of the next order. It will call again.
            with suppress(OSError):
                line.connection.shutdown(socket.SHUT_RDWR)
            raise OrderError(f"the process did not answer within {seconds:.1f} s") from None

    async def until_listening(self, tenant: Tenant, pid: int, deadline: float) -> None:
        """A guard calls only between orders."""
        while pid not in self.taken_by(tenant.id):
            if not (process := Handle.open(pid)) or process.is_leaving():
                raise OrderError("the process has ended")
            if time.monotonic() > deadline:
                raise OrderError("the process did not answer in time")
            await asyncio.sleep(0.01)
