"""Suspends and resumes processes. Each step is on record before it is taken.

A guard moves the data and holds its process's calls. The checkpoint takes only what is left.
"""

import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

from sublet.actions.checkpointing import Checkpointing
from sublet.actions.orders import Order, OrderError, Orders
from sublet.node.node import Node
from sublet.node.tenant import Suspended, Tenant
from sublet.observe.sampler import GpuProcess
from sublet.observe.survey import Survey
from sublet.system.subprocesses import HelperError
from sublet_statemachine.actions import Suspend
from sublet_statemachine.usage import Account


class Suspending:
    def __init__(self, node: Node, survey: Survey, orders: Orders) -> None:
        self._tenants = node.tenants
        self._orders = orders
        self._checkpointing = Checkpointing(node, survey)

    async def suspend(self, tenant: Tenant, processes: list[GpuProcess], deed: Suspend) -> None:
        """Raises StrandedError, or another error if a process still has its context."""
        host_room, checkpoint_room = deed.host_room, deed.checkpoint_room
        # One after the other: a call can hang while a peer of its process stands still.
        for process in processes:
            identity, is_enough = process.handle.identity, False
            entry = tenant.binding.suspended.get(identity.pid)
            entry = entry or Suspended(identity, {}, time.monotonic(), True, is_checkpointed=False)
            self._tenants.note_suspension(tenant, entry := replace(entry, in_transit=True))
            try:
                if identity.pid in deed.held:
                    is_enough = await self._hold(tenant, entry, host_room, deed)
                    host_room -= sum(self._held(tenant, identity.pid).values())
                if not is_enough:
                    room = min(host_room, checkpoint_room)
                    size = await self._checkpointing.take(tenant, process, room, deed.deadline)
                    host_room, checkpoint_room = host_room - size, checkpoint_room - size
            except (HelperError, OrderError):
                await self._leave_held_or_wake(tenant, identity.pid, deed.deadline)
                raise
            self._note(tenant, identity.pid, since=time.monotonic(), in_transit=False)

    async def _hold(self, tenant: Tenant, entry: Suspended, room: int, deed: Suspend) -> bool:
        """Returns whether that is all that it takes."""
        pid = entry.process.pid
        self._note(tenant, pid, is_held=True)
        movable = sum(each.spillable for each in self._accounts(tenant, pid).values())
        order = Order("hold", deed.hold_deadline, room, staged=min(movable, room))
        try:
            await self._orders.give(tenant, pid, order)
        except OrderError:
            if tenant.grant.is_mps_client:
                raise
            return False
        finally:
            self._note(tenant, pid, sizes=self._held(tenant, pid))
        return deed.keeps_contexts

    async def finish(self, tenant: Tenant, pid: int, resume: bool, deadline: float) -> None:
        """Resumes it, in room that is secured, or else settles it. Raises StrandedError."""
        if not (entry := tenant.binding.suspended.get(pid)):
            raise HelperError("the process has ended")
        self._note(tenant, pid, in_transit=True)
        try:
            if entry.is_checkpointed:
                if not await self._checkpointing.finish(tenant, entry, resume, deadline):
                    return self._note(tenant, pid, in_transit=False)
                self._note(tenant, pid, is_checkpointed=False, sizes=self._held(tenant, pid))
            if not resume:
                return await self._leave_held_or_wake(tenant, pid, deadline)
            if entry.is_held:
                await self._orders.give(tenant, pid, Order("wake", deadline))
        except (HelperError, OrderError):
            self._note(tenant, pid, in_transit=entry.in_transit)
            raise
        return self._tenants.forget_suspension(tenant, pid)

    async def _leave_held_or_wake(self, tenant: Tenant, pid: int, deadline: float) -> None:
        """After a suspension that was cut short. What has left the GPU waits for room as usual."""
        entry = tenant.binding.suspended.get(pid)
        if entry and entry.is_held:
            with suppress(OrderError):
                await self._orders.until_listening(tenant, pid, min(deadline, time.monotonic() + 1))
                if not self._held(tenant, pid):
                    await self._orders.give(tenant, pid, Order("wake", deadline))
                    return self._tenants.forget_suspension(tenant, pid)
            return self._note(tenant, pid, sizes=self._held(tenant, pid), in_transit=False)
        return self._tenants.forget_suspension(tenant, pid)

    def _accounts(self, tenant: Tenant, pid: int) -> dict[str, Account]:
        found = {uuid: tenant.binding.pages.accounts(uuid, [pid]) for uuid in tenant.shares}
        return {uuid: each[pid] for uuid, each in found.items() if pid in each}

    def _held(self, tenant: Tenant, pid: int) -> dict[str, int]:
        """The tenant wrote these figures, so its limit bounds them."""
        accounts = self._accounts(tenant, pid).items() if tenant.id in self._tenants else ()
        return {uuid: min(a.held, tenant.shares[uuid].limit) for uuid, a in accounts if a.held}

    def _note(self, tenant: Tenant, pid: int, **changes: Any) -> None:
        if entry := tenant.binding.suspended.get(pid):  # or it has ended
            self._tenants.note_suspension(tenant, replace(entry, **changes))
