"""The driver's checkpoint of a process. Each step is on record before it is taken."""

import math
import os
import sys
import time
from asyncio.subprocess import Process
from collections import Counter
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


class Checkpointing:
    def __init__(self, node: Node, survey: Survey) -> None:
        self._node = node
        self._survey = survey

    async def take(self, tenant: Tenant, process: GpuProcess, room: int, deadline: float) -> int:
        """Adds to the process's record, and returns how much the driver has moved.

        Raises StrandedError, or HelperError if the process is as it was.
        """
        identity, is_started = process.handle.identity, False
        if not (before := tenant.binding.suspended.get(identity.pid)):
            raise HelperError("the process has ended")
        self._note(tenant, process, before)
        try:
            async with self._helper("suspend", tenant, identity, deadline) as helper:
                is_started = True
                state, why = await self._lock_and_move(helper, tenant, process, before, room)
        except HelperError as error:
            state, why = "in an unknown state" if is_started else "running", str(error)
        if state == "running" or process.handle.has_exited():
            self._node.tenants.note_suspension(tenant, before)
            raise HelperError(why or "the process has ended")
        if state != "checkpointed":
            raise StrandedError(identity.pid, why or f"the driver left the process {state}")
        after = tenant.binding.suspended.get(identity.pid, before)
        return sum(after.sizes.values()) - sum(before.sizes.values())

    async def _lock_and_move(
        self, helper: Process, tenant: Tenant, process: GpuProcess, before: Suspended, room: int
    ) -> tuple[str, str]:
        """The state that the process ends up in, and why if that is not the one wanted."""
        assert helper.stdout
        state, _, why = (await helper.stdout.readline()).decode().strip().partition(" ")
        if state != "locked":
            await output_of(helper)
            return state, why
        # Only now can it no longer grow. A resume by too small a size would cost it its life.
        is_measured = await self._survey.fresh_look(self._node.gpus.of(tenant), FRESH_SECONDS)
        if not is_measured:
            why = "the driver does not say how much it holds"
        elif (size := sum(self._sizes(tenant, process).values())) > room:
            why = f"it has grown to {format_size(size)}, which does not fit in host memory"
        else:
            self._note(tenant, process, before)
        return await output_of(helper, "" if why else "go\n"), why

    def _note(self, tenant: Tenant, process: GpuProcess, before: Suspended) -> None:
        sizes = dict(Counter(before.sizes) + Counter(self._sizes(tenant, process)))
        entry = replace(before, sizes=sizes, is_checkpointed=True)
        self._node.tenants.note_suspension(tenant, entry)

    async def finish(
        self, tenant: Tenant, entry: Suspended, restore: bool, deadline: float
    ) -> bool:
        """Restores it, in room that is secured, or else settles it. Returns whether it has its
        context. Raises StrandedError, or HelperError if nothing has touched it."""
        helper, action = None, "restore" if restore else "settle"
        try:
            async with self._helper(action, tenant, entry.process, deadline) as helper:
                state = await output_of(helper)
        except HelperError as error:
            if helper:
                raise StrandedError(entry.process.pid, error) from error
            raise
        if state != "running" and (restore or state != "checkpointed"):
            raise StrandedError(entry.process.pid, f"the driver left the process {state}")
        return state == "running"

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
