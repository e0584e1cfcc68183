"""Does a deed to a tenant's processes. Whatever goes wrong becomes its outcome."""

import asyncio
import logging
import signal
import time
from collections.abc import Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from sublet.actions.orders import OrderError, Orders
from sublet.actions.suspending import StrandedError, Suspending
from sublet.node.node import Node
from sublet.node.tenant import Tenant
from sublet.observe.sampler import GpuProcess
from sublet.observe.survey import Survey
from sublet.services.mps import Mps
from sublet.system import stderr, termination_log
from sublet.system.procfs import Handle
from sublet.system.subprocesses import HelperError
from sublet_statemachine.actions import (
    Deed,
    OverLimit,
    Prepare,
    Resume,
    Return,
    Settle,
    Spill,
    Suspend,
    Terminate,
)
from sublet_statemachine.agenda import Outcome

log = logging.getLogger(__name__)

TELL_SECONDS = 0.02


class Deeds:
    def __init__(self, node: Node, survey: Survey, orders: Orders, mps: Mps) -> None:
        self._node = node
        self._survey = survey
        self._orders = orders
        self._mps = mps
        self._suspending = Suspending(node, survey)
        self._tellers = ThreadPoolExecutor(2, "stderr")  # a tenant's log may lie on a dead server

    def start(self, deed: Deed, tenant: Tenant, why: str) -> Coroutine[Any, Any, Outcome]:
        """Finds the processes at once, in the very figures that the deed was decided on."""
        known = self._survey.processes_of(tenant)
        for pid, entry in tenant.binding.suspended.items():
            if pid in deed.pids and pid not in known and (handle := Handle.reopen(entry.process)):
                known[pid] = GpuProcess(handle, tenant.id)
        return self._outcome(deed, tenant, [known[pid] for pid in deed.pids if pid in known], why)

    async def tell(
        self, tenant: Tenant, pids: Iterable[int], why: str, is_last: bool = False
    ) -> None:
        line, log_path = f"sublet: {why}\n", tenant.binding.termination_log
        writes = [self._tellers.submit(stderr.tell, pids, line, tenant.binding.stderr)]
        if is_last and log_path:
            writes.append(self._tellers.submit(termination_log.write, log_path, line))
        await asyncio.wait(map(asyncio.wrap_future, writes), timeout=TELL_SECONDS)
        for write in writes:
            write.cancel()

    async def _outcome(
        self, deed: Deed, tenant: Tenant, processes: list[GpuProcess], why: str
    ) -> Outcome:
        try:
            await self._do(deed, tenant, processes, why)
        except StrandedError as error:
            return Outcome(time.monotonic(), str(error), (error.pid,))
        except (OrderError, HelperError, OSError) as error:
            return Outcome(time.monotonic(), str(error))
        except Exception as error:
            log.exception("a deed to %s failed", tenant.name)
            return Outcome(time.monotonic(), repr(error))
        return Outcome(time.monotonic())

    async def _do(self, deed: Deed, tenant: Tenant, processes: list[GpuProcess], why: str) -> None:
        give = self._orders.give
        match deed:
            case Spill(sizes=sizes, deadline=deadline):
                orders = (give(tenant, pid, "spill", size, deadline) for pid, size in sizes.items())
                for error in filter(None, await asyncio.gather(*orders, return_exceptions=True)):
                    raise error
            case Return(pids=[pid]):
                await give(tenant, pid, "return", deed.size, deed.deadline)
            case Prepare(pids=[pid]):
                await give(tenant, pid, "prepare", deed.size, deed.deadline)
            case Suspend(host_room=room):
                # One after the other: a call can hang while a peer of its process is locked.
                for process in processes:
                    room -= await self._suspending.suspend(tenant, process, room, deed.deadline)
            case Resume(pids=[pid]):
                resume = not isinstance(deed, Settle)
                await self._suspending.finish(tenant, pid, resume, deed.deadline)
            case Terminate(cause=cause) if processes:
                await self._terminate(tenant, processes, why)
                is_own_doing = isinstance(cause, OverLimit) or tenant.binding.is_deleted
                if tenant.container and not is_own_doing:
                    self._node.reporter.disruption(tenant.container, why)

    async def _terminate(self, tenant: Tenant, processes: list[GpuProcess], why: str) -> None:
        await self.tell(tenant, [process.handle.pid for process in processes], why, is_last=True)
        await self._mps.terminate(tenant, [process.handle for process in processes])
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
