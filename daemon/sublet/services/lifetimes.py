"""Ends a tenancy when its processes are gone, whether or not anybody says so."""

import asyncio
import select
from contextlib import suppress

from sublet.node.membership import TenantIndex
from sublet.node.node import Node
from sublet.node.tenant import Tenant
from sublet.system.procfs import Handle

# After this long, a container that was never seen to start is looked for among the processes.
START_SECONDS = 60
# A victim exits just as its memory is free, and reading all of /proc would delay the claim.
GIVE_WAY_SECONDS = 0.02
SETTLE_SECONDS = 2


class Lifetimes:
    """Many that end together cost one search, and the loop goes on serving between any two."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._anchors: dict[str, Handle] = {}
        self._anchored: dict[int, list[Tenant]] = {}  # by descriptor
        self._exits = select.epoll()
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._ended: dict[str, Tenant] = {}
        self._lost: dict[str, Tenant] = {}  # these may have other processes
        self._has_work, self._is_settled = asyncio.Event(), asyncio.Event()
        self._is_settled.set()
        asyncio.get_running_loop().add_reader(self._exits, self._notice_exits)
        node.tenants.on_arrival.append(self._follow)
        node.tenants.on_succession.append(self._follow_anew)
        node.tenants.on_departure.append(self._forget)

    def anchor(self, tenant: Tenant, process: Handle) -> None:
        self._forget(tenant)
        self._anchors[tenant.id] = process
        if process.fd not in self._anchored:
            self._exits.register(process.fd, select.EPOLLIN)
        self._anchored.setdefault(process.fd, []).append(tenant)
        self._node.tenants.anchor(tenant, process.identity)

    def anchor_of(self, tenant: Tenant) -> Handle | None:
        return self._anchors.get(tenant.id)

    def search(self, tenant: Tenant) -> None:
        """Anchors the tenant to a process that it still has, or else releases it."""
        self._queue(self._lost, tenant)

    async def settle(self) -> None:
        """Returns once the tenants that have just ended are released."""
        self._notice_exits()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._is_settled.wait(), SETTLE_SECONDS)

    async def run(self) -> None:
        while await self._has_work.wait():
            self._has_work.clear()
            await self._release_ended()
            if self._lost:
                await self._search()
                await self._release_ended()
            if not self._has_work.is_set():
                self._is_settled.set()

    def _queue(self, queue: dict[str, Tenant], tenant: Tenant) -> None:
        queue[tenant.id] = tenant
        self._has_work.set()
        self._is_settled.clear()

    def _follow(self, tenant: Tenant) -> None:
        if not tenant.binding.anchor:
            loop = asyncio.get_running_loop()
            self._timers[tenant.id] = loop.call_later(START_SECONDS, self.search, tenant)
        elif process := Handle.reopen(tenant.binding.anchor):
            self.anchor(tenant, process)
        else:
            self.search(tenant)

    def _follow_anew(self, tenant: Tenant) -> None:
        self._forget(tenant)
        self._ended.pop(tenant.id, None)
        self._lost.pop(tenant.id, None)
        self._follow(tenant)

    def _forget(self, tenant: Tenant) -> None:
        if process := self._anchors.pop(tenant.id, None):
            self._anchored[process.fd].remove(tenant)
            if not self._anchored[process.fd]:
                del self._anchored[process.fd]
                self._exits.unregister(process.fd)
        if timer := self._timers.pop(tenant.id, None):
            timer.cancel()

    def _notice_exits(self) -> None:
        for fd, _ in self._exits.poll(0):
            for tenant in list(self._anchored[fd]):
                self._forget(tenant)
                # The runtime kills what else a container has.
                self._queue(self._ended if tenant.container else self._lost, tenant)

    async def _release_ended(self) -> None:
        while self._ended:
            tenant = self._ended.popitem()[1]
            if tenant.id not in self._anchors:
                self._node.tenants.leave(tenant)
            await asyncio.sleep(0)

    async def _search(self) -> None:
        if any(gpu.page.is_frozen for gpu in self._node.gpus.values()):
            await asyncio.sleep(GIVE_WAY_SECONDS)
        lost, self._lost = list(self._lost.values()), {}
        # Another tenant's anchor is no orphan of a command, though it may live in a container.
        anchors = () if any(each.container for each in lost) else self._anchors.values()
        others = {anchor.pid for anchor in anchors}
        sought = {tenant.id: tenant.container for tenant in lost}
        members = await asyncio.to_thread(TenantIndex.of(lost).find_members, others)
        for tenant in lost:
            if tenant.id not in self._node.tenants or tenant.id in self._anchors:
                continue
            if tenant.container != sought[tenant.id]:  # it has been succeeded meanwhile
                continue
            if member := members.get(tenant.id):
                self.anchor(tenant, member)
                await asyncio.sleep(0)
            else:
                self._ended[tenant.id] = tenant
