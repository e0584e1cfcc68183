"""Suspends and resumes processes. Each step is on record before it is taken."""

import math
import os
import sys
import time
from asyncio.subprocess import Process
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from pathlib import Path

from sublet.node.node import Node
from sublet.node.tenant import Suspended, Tenant
from sublet.nvidia import checkpoint
from sublet.observe.sampler import GpuProcess
from sublet.observe.survey import Survey
from sublet.system.procfs import Handle, Identity
from sublet.system.subprocesses import HelperError, output_of, running
from sublet_statemachine.sizes import format_size
from sublet_statemachine.usage import FRESH_SECONDS


class StrandedError(Exception):
    """The driver has left the process unable to run."""

    def __init__(self, pid: int, why: object) -> None:
        super().__init__(str(why))
        self.pid = pid


class Suspending:
    def __init__(self, node: Node, survey: Survey) -> None:
        self._node = node
        self._survey = survey

    async def suspend(
        self, tenant: Tenant, process: GpuProcess, host_room: int, deadline: float
    ) -> int:
        """Returns its size. Raises StrandedError, or HelperError if the process runs on."""
        identity, is_started = process.handle.identity, False
        entry = Suspended(identity, self._sizes(tenant, process), time.monotonic(), in_transit=True)
        self._node.tenants.note_suspension(tenant, entry)
        try:
            async with self._helper("suspend", tenant, identity, deadline) as helper:
                is_started = True
                state, why = await self._lock_and_move(helper, tenant, process, host_room)
        except HelperError as error:
            state, why = "in an unknown state" if is_started else "running", str(error)
        if state == "running" or process.handle.has_exited():
            self._node.tenants.forget_suspension(tenant, identity.pid)
            raise HelperError(why or "the process has ended")
        if state != "checkpointed":
            raise StrandedError(identity.pid, why or f"the driver left the process {state}")
        entry = tenant.binding.suspended[identity.pid]
        self._node.tenants.note_suspension(
            tenant, replace(entry, since=time.monotonic(), in_transit=False)
        )
        return sum(entry.sizes.values())

    async def _lock_and_move(
        self, helper: Process, tenant: Tenant, process: GpuProcess, host_room: int
    ) -> tuple[str, str]:
        """The state that the process ends up in, and why if that is not the one wanted."""
        assert helper.stdout
        state, _, why = (await helper.stdout.readline()).decode().strip().partition(" ")
        if state != "locked":
            await output_of(helper)
            return state, why
        # Only now can it no longer grow. A resume by too small a size would cost it its life.
        is_measured = await self._survey.fresh_look(self._node.gpus.of(tenant), FRESH_SECONDS)
        sizes = self._sizes(tenant, process)
        if not is_measured:
            why = "the driver does not say how much it holds"
        elif (size := sum(sizes.values())) > host_room:
            why = f"it has grown to {format_size(size)}, which does not fit in host memory"
        else:
            self._node.tenants.note_suspension(
                tenant, Suspended(process.handle.identity, sizes, time.monotonic(), True)
            )
        return await output_of(helper, "" if why else "go\n"), why

    async def finish(self, tenant: Tenant, pid: int, resume: bool, deadline: float) -> None:
        """Resumes it, in room that is secured, or else settles it. Raises StrandedError."""
        entry, action = tenant.binding.suspended[pid], "restore" if resume else "settle"
        self._node.tenants.note_suspension(tenant, replace(entry, in_transit=True))
        helper = None
        try:
            async with self._helper(action, tenant, entry.process, deadline) as helper:
                state = await output_of(helper)
        except HelperError as error:
            if helper:
                raise StrandedError(pid, error) from error
            self._node.tenants.note_suspension(tenant, entry)  # nothing has touched it
            raise
        if state == "running":
            self._node.tenants.forget_suspension(tenant, pid)
        elif state == "checkpointed" and not resume:
            self._node.tenants.note_suspension(tenant, replace(entry, in_transit=False))
        else:
            raise StrandedError(pid, f"the driver left the process {state}")

    def _sizes(self, tenant: Tenant, process: GpuProcess) -> dict[str, int]:
        listings = {gpu.uuid: self._survey.processes_on(gpu) for gpu in self._node.gpus.of(tenant)}
        return {uuid: used[process] for uuid, used in listings.items() if process in used}

    def _helper(
        self, action: str, tenant: Tenant, process: Identity, deadline: float
    ) -> AbstractAsyncContextManager[Process]:
        if not Handle.reopen(process):  # the driver knows it only by its PID
            raise HelperError("the process has ended")
        seconds, binding = max(0, deadline - time.monotonic()), tenant.binding
        program = [sys.executable, "-IS", Path(checkpoint.__file__), action, process.pid]
        arguments = [*program, binding.checkpoint_lock(process.pid), math.ceil(seconds) + 1]
        environment = {k: v for k, v in os.environ.items() if not k.startswith("CUDA_")} | {
            "LD_PRELOAD": " ".join(self._node.files.preloads()),
            "CUDA_MPS_PIPE_DIRECTORY": str(binding.folder),  # where there is no MPS
        }
        return running(list(map(str, arguments)), environment, seconds)
