"""Ends a tenancy when its processes are gone, whether or not anybody says so."""

import asyncio

from sublet.membership import find_member
from sublet.node import Node
from sublet.procfs import Handle
from sublet.tasks import spawn
from sublet.tenant import Tenant

# After this long, a container that was never seen to start is looked for among the processes.
START_SECONDS = 60
# A victim exits just as its memory is free, and reading all of /proc would delay the claim.
GIVE_WAY_SECONDS = 0.02


class Lifetimes:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._anchors: dict[str, Handle] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._searches: dict[str, asyncio.Task[None]] = {}
        node.on_arrival.append(self._follow)
        node.on_departure.append(self._forget)

    def anchor(self, tenant: Tenant, process: Handle) -> None:
        self._forget(tenant)
        self._anchors[tenant.id] = process
        asyncio.get_running_loop().add_reader(process.fd, self._anchor_exited, tenant)
        if tenant.anchor != process.identity:
            tenant.anchor = process.identity
            self._node.save(tenant)

    def anchor_of(self, tenant: Tenant) -> Handle | None:
        return self._anchors.get(tenant.id)

    async def settle(self) -> None:
        """Returns once the tenants that have just ended are released."""
        for tenant_id, process in list(self._anchors.items()):
            if process.has_exited():
                self._anchor_exited(self._node.tenants[tenant_id])
        if self._searches:
            await asyncio.wait(self._searches.values(), timeout=2)

    def _follow(self, tenant: Tenant) -> None:
        if not tenant.anchor:
            loop = asyncio.get_running_loop()
            self._timers[tenant.id] = loop.call_later(START_SECONDS, self.search, tenant)
        elif process := Handle.reopen(tenant.anchor):
            self.anchor(tenant, process)
        else:
            self.search(tenant)

    def _forget(self, tenant: Tenant) -> None:
        if process := self._anchors.pop(tenant.id, None):
            asyncio.get_running_loop().remove_reader(process.fd)
        if timer := self._timers.pop(tenant.id, None):
            timer.cancel()

    def _anchor_exited(self, tenant: Tenant) -> None:
        self._forget(tenant)
        if tenant.container:  # the runtime kills the rest
            self._node.release(tenant)
        else:
            self.search(tenant)

    def search(self, tenant: Tenant) -> None:
        """Anchors the tenant to a process that it still has, or else releases it."""
        if tenant.id not in self._searches:
            self._searches[tenant.id] = spawn(self._search(tenant))

    async def _search(self, tenant: Tenant) -> None:
        try:
            if any(card.page.is_held for card in self._node.cards_of(tenant)):
                await asyncio.sleep(GIVE_WAY_SECONDS)
            member = await asyncio.to_thread(find_member, tenant)
        finally:
            del self._searches[tenant.id]
        if tenant.id not in self._node.tenants or tenant.id in self._anchors:
            return
        if member:
            self.anchor(tenant, member)
        else:
            self._node.release(tenant)
