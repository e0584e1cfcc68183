"""Tells a tenant's processes what was done to them. A log that hangs holds up one deed at most."""

import asyncio
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from sublet.node.tenant import Tenant
from sublet.system import stderr, termination_log

# A write takes under a millisecond, but on a busy node its thread may wait long for a core.
PATIENT_SECONDS = 0.5
HURRIED_SECONDS = 0.02


class Teller:
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(2, "stderr")  # a tenant's log may lie on a dead server
        self._hanging: list[Future[None]] = []

    async def tell(
        self, tenant: Tenant, pids: Iterable[int], why: str, is_last: bool = False
    ) -> None:
        line, log_path = f"sublet: {why}\n", tenant.binding.termination_log
        writes = [self._threads.submit(stderr.tell, pids, line, tenant.binding.stderr)]
        if is_last and log_path:
            writes.append(self._threads.submit(termination_log.write, log_path, line))
        self._hanging = [write for write in self._hanging if not write.done()]
        seconds = HURRIED_SECONDS if self._hanging else PATIENT_SECONDS
        await asyncio.wait(map(asyncio.wrap_future, writes), timeout=seconds)
        self._hanging += [write for write in writes if not write.cancel()]
