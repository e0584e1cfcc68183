"""Gives orders to the guards that can move memory. Their ledgers say what they have done."""

import asyncio
import socket
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from sublet.node import Node
from sublet.tenant import Tenant
from sublet_statemachine.sizes import GIB
from sublet_statemachine.watchdog import Account

MAX_LISTENERS = 32  # of one tenant
# On an H200 with driver 580, making host memory took 0.25 s a GiB and moving it 0.05.
SECONDS_PER_GIB = 0.3
QUIET_SECONDS = 3  # for a process to finish the work that it has queued
LONGEST_ANSWER = 128


class SpillError(Exception):
    pass


def seconds_to_spill(size: int) -> float:
    return SECONDS_PER_GIB * size / GIB


@dataclass
class _Listener:
    connection: socket.socket
    busy: asyncio.Lock = field(default_factory=asyncio.Lock)
    answers: asyncio.Queue[str] = field(default_factory=lambda: asyncio.Queue(1))


class Spilling:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._listeners: defaultdict[str, dict[int, _Listener]] = defaultdict(dict)
        node.on_departure.append(self._forget)

    def _forget(self, tenant: Tenant) -> None:
        self._listeners.pop(tenant.id, None)

    def accounts(self, tenant: Tenant) -> dict[int, Account]:
        """Of its processes that take orders, by PID."""
        listeners = self._listeners.get(tenant.id)
        if not listeners or tenant.id not in self._node.pages:
            return {}
        accounts = self._node.pages[tenant.id].accounts(next(iter(tenant.shares)))
        return {
            p: each for p, each in accounts.items() if p in listeners and p not in tenant.suspended
        }

    async def until_listening(self, tenant: Tenant, size: int) -> None:
        """A guard takes a moment to call, when it is new or when the daemon is."""
        for _ in range(100):
            if sum(account.spillable for account in self.accounts(tenant).values()) >= size:
                return
            await asyncio.sleep(0.01)

    async def serve(self, tenant: Tenant, pid: int, connection: socket.socket) -> None:
        """Lasts as long as the connection."""
        listeners = self._listeners[tenant.id]
        if len(listeners) >= MAX_LISTENERS or pid in listeners:
            return
        listeners[pid] = listener = _Listener(connection)
        self._node.outdate(tenant)
        try:
            loop = asyncio.get_running_loop()
            while (
                line := await loop.sock_recv(connection, LONGEST_ANSWER)
            ) and listener.busy.locked():
                listener.answers.put_nowait(ascii(line.decode(errors="replace").strip())[1:-1])
        except asyncio.QueueFull:
            pass  # no guard answers twice
        finally:
            del listeners[pid]
            with suppress(asyncio.QueueFull):
                listener.answers.put_nowait("the process has ended")

    async def order(self, tenant: Tenant, pid: int, verb: str, size: int, seconds: float) -> None:
        """`spill`, `return` or `prepare`. Raises SpillError."""
        listener = self._listeners.get(tenant.id, {}).get(pid)
        if not listener:
            raise SpillError("the process has ended")
        try:
            async with asyncio.timeout(seconds), listener.busy:
                # The guard gives up a little sooner, so that it can tell us why.
                listener.connection.send(f"{verb} {size} {round(seconds * 800)}\n".encode())
                answer = await listener.answers.get()
        except OSError:
            # A late answer must not be taken for that of the next order. It will call again.
            with suppress(OSError):
                listener.connection.shutdown(socket.SHUT_RDWR)
            raise SpillError(f"the process did not answer within {seconds:.1f} s") from None
        if answer != "done":
            raise SpillError(answer)
