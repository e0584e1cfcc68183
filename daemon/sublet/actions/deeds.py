"""Does a deed to a tenant's processes. Whatever goes wrong becomes its outcome."""

import asyncio
import logging
import signal
import time
from collections.abc import Coroutine, Mapping
from typing import Any

from sublet.actions.checkpointing import StrandedError
from sublet.actions.orders import Order, OrderError, Orders
from sublet.actions.suspending import Suspending
from sublet.actions.telling import Teller
from sublet.node.node import Node
from sublet.node.tenant import Tenant
from sublet.observe.sampler import GpuProcess
from sublet.observe.survey import Survey
from sublet.services.mps import Mps
from sublet.system.procfs import Handle
from sublet.system.subprocesses import HelperError
from sublet_statemachine.actions import (
    Deed,
    OverLimit,
    Resume,
    Return,
    Settle,
    Spill,
    Suspend,
    Swap,
    Terminate,
    Trim,
)
from sublet_statemachine.agenda import Outcome

log = logging.getLogger(__name__)


class Deeds:
    def __init__(self, node: Node, survey: Survey, orders: Orders, mps: Mps) -> None:
        self._node = node
        self._survey = survey
        self._orders = orders
        self.mps = mps
        self._suspending = Suspending(node, survey, orders)
        self.teller = Teller()

    def start(self, deed: Deed, tenant: Tenant, why: str) -> Coroutine[Any, Any, Outcome]:
        """Finds the processes at once, in the very figures that the deed was decided on."""
        known = self._survey.processes_of(tenant)
        for pid, entry in tenant.binding.suspended.items():
            if pid in deed.pids and pid not in known and (handle := Handle.reopen(entry.process)):
                known[pid] = GpuProcess(handle, tenant.id)
        return self._outcome(deed, tenant, [known[pid] for pid in deed.pids if pid in known], why)

    async def _outcome(
        self, deed: Deed, tenant: Tenant, processes: list[GpuProcess], why: str
    ) -> Outcome:
        try:
            await self._do(deed, tenant, processes, why)
        except StrandedError as error:
            if all(each.handle.is_leaving() for each in processes if each.handle.pid == error.pid):
                return Outcome(time.monotonic(), "the process has ended", is_excused=True)
            return Outcome(time.monotonic(), str(error), (error.pid,))
        except (OrderError, HelperError, OSError) as error:
            has_lost_one = any(each.handle.is_leaving() for each in processes)
            is_excused = has_lost_one and not isinstance(deed, Terminate)
            return Outcome(time.monotonic(), str(error), is_excused=is_excused)
        except Exception as error:
            log.exception("a deed to %s failed", tenant.name)
            return Outcome(time.monotonic(), repr(error))
        return Outcome(time.monotonic())

    async def _do(self, deed: Deed, tenant: Tenant, processes: list[GpuProcess], why: str) -> None:
        match deed:
            case Trim():
                order = Order("trim", deed.deadline, gpu=deed.gpu)
                await self._give(tenant, dict.fromkeys(deed.pids, order))
            case Spill(sizes=sizes):
                spills = {
                    p: Order("spill", deed.deadline, n, deed.gpu, n) for p, n in sizes.items()
                }
                await self._give(tenant, spills)
            case Return(pids=[pid]) | Swap(pids=[pid]):
                verb = "return" if isinstance(deed, Return) else "swap"
                await self._give(tenant, {pid: Order(verb, deed.deadline, deed.size, deed.gpu)})
            case Suspend():
                await self._suspending.suspend(tenant, processes, deed)
            case Resume(pids=[pid]):
                resume = not isinstance(deed, Settle)
                await self._suspending.finish(tenant, pid, resume, deed.deadline)
            case Terminate(cause=cause) if processes:
                await self._terminate(tenant, processes, why)
                is_own_doing = isinstance(cause, OverLimit) or tenant.binding.is_deleted
                if tenant.container and not is_own_doing:
                    self._node.reporter.disruption(tenant.container, why)

    async def _give(self, tenant: Tenant, orders: Mapping[int, Order]) -> None:
        giving = (self._orders.give(tenant, pid, order) for pid, order in orders.items())
        errors = list(filter(None, await asyncio.gather(*giving, return_exceptions=True)))
        if errors:
            # Left in the list, it would form a cycle that keeps the tenant's descriptors open.
            raise errors.pop(0)

    async def _terminate(self, tenant: Tenant, processes: list[GpuProcess], why: str) -> None:
        await self.teller.tell(tenant, [each.handle.pid for each in processes], why, is_last=True)
        await self.mps.terminate(tenant, [process.handle for process in processes])
        spared = []
        for process in processes:
            try:
                process.handle.send(signal.SIGKILL)
                process.note_ending()
            except PermissionError:
                spared.append(str(process.handle.pid))
            self._node.tenants.forget_suspension(tenant, process.handle.pid)
        if spared:
            raise PermissionError(f"the daemon may not signal process {', '.join(spared)}")
