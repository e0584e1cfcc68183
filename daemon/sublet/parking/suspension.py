"""Suspends and restores processes. Each step is on record before it is taken."""

import asyncio
import math
import os
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sublet.node import Node
from sublet.procfs import Handle, Identity
from sublet.subprocesses import HelperError, run
from sublet.tenant import Suspended, Tenant
from sublet_statemachine.sizes import GIB

# On an H200 with driver 580 a checkpoint took 0.6 s a GiB and a restore 0.25.
SECONDS_PER_GIB = 0.6


def seconds_to_suspend(size: int) -> float:
    return 1 + SECONDS_PER_GIB * size / GIB


def seconds_allowed(entry: Suspended) -> float:
    """For a restore. Giving up costs the process its life, so this is generous."""
    return 10 + 2 * seconds_to_suspend(sum(entry.sizes.values()))


class Suspension:
    def __init__(self, node: Node) -> None:
        self._node = node

    async def suspend(
        self, tenant: Tenant, process: Identity, sizes: dict[str, int], seconds: float
    ) -> None:
        """Raises HelperError, after which the process is good for nothing but ending."""
        entry = Suspended(process, sizes, time.monotonic(), in_transit=True)
        try:
            self._store(tenant, entry)
            await self._drive("suspend", tenant, process, seconds, "checkpointed")
        except (HelperError, OSError) as error:
            self.forget(tenant, entry)
            raise HelperError(str(error)) from error
        with suppress(OSError):  # "in transit" only makes the next daemon ask the driver
            self._store(tenant, replace(entry, since=time.monotonic(), in_transit=False))

    async def restore(self, tenant: Tenant, entry: Suspended) -> None:
        """The caller has secured the room. Raises HelperError, as `suspend` does."""
        try:
            self._store(tenant, replace(entry, in_transit=True))
        except OSError:
            tenant.suspended[entry.process.pid] = entry
            raise
        await self._drive("restore", tenant, entry.process, seconds_allowed(entry), "running")
        self.forget(tenant, entry)

    async def settle(self, tenant: Tenant, entry: Suspended) -> None:
        """Finds out what became of a step that an earlier daemon began."""
        seconds, ends = seconds_allowed(entry), ("running", "checkpointed")
        if await self._drive("settle", tenant, entry.process, seconds, *ends) == "running":
            self.forget(tenant, entry)
        else:
            self._store(tenant, replace(entry, in_transit=False))

    def forget(self, tenant: Tenant, entry: Suspended) -> None:
        tenant.suspended.pop(entry.process.pid, None)
        with suppress(OSError):
            self._save(tenant)
            _lock_file(tenant, entry.process.pid).unlink(missing_ok=True)

    def _store(self, tenant: Tenant, entry: Suspended) -> None:
        tenant.suspended[entry.process.pid] = entry
        self._save(tenant)

    def _save(self, tenant: Tenant) -> None:
        if tenant.id in self._node.tenants:
            self._node.save(tenant)

    async def _drive(
        self, action: str, tenant: Tenant, process: Identity, seconds: float, *wanted: str
    ) -> str:
        if not Handle.reopen(process):  # the driver knows it only by its PID
            raise HelperError("the process has ended")
        program = [sys.executable, "-IS", str(Path(__file__).with_name("checkpoint.py"))]
        arguments = [action, process.pid, _lock_file(tenant, process.pid), math.ceil(seconds) + 1]
        environment = {k: v for k, v in os.environ.items() if not k.startswith("CUDA_")} | {
            "LD_PRELOAD": " ".join(self._node.files.preloads()),
            "CUDA_MPS_PIPE_DIRECTORY": str(tenant.folder),  # where there is no MPS
        }
        # A daemon that is stopping leaves the step to finish: half of one is worse than either end.
        state = await asyncio.shield(run([*program, *map(str, arguments)], environment, seconds))
        if state not in wanted:
            raise HelperError(f"the driver left the process {state}")
        return state


def _lock_file(tenant: Tenant, pid: int) -> Path:
    return tenant.folder / f"checkpoint-{pid}"
