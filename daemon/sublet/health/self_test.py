"""Sees a real allocation refused, as proof that the cap works on this node."""

import asyncio
import os
import secrets
import shutil
from contextlib import AsyncExitStack
from pathlib import Path

from sublet.guard.folder import LIBRARY, furnish
from sublet.guard.pages import TenantPages
from sublet.node.gpus import ManagedGpu
from sublet.node.node import Node
from sublet.nvidia.nvml import UNLIMITED, DriverError, Limits, Nvml
from sublet.nvidia.probing import CUDA_OUT_OF_MEMORY, run_probe
from sublet.services.driver_limits import LANE, SET_SECONDS
from sublet.settings import Engine
from sublet.system.cgroups import unified_root
from sublet.system.subprocesses import HelperError
from sublet.system.tasks import nap
from sublet_statemachine.modes import DrainCause
from sublet_statemachine.sizes import MIB

LIMIT = 2 * MIB
PROBE_SECONDS = 60
RETRY_SECONDS = 5
REPEAT_SECONDS = 3600


class SelfTest:
    def __init__(self, node: Node, nvml: Nvml, library: Path) -> None:
        self._library = library
        self._node = node
        self._nvml = nvml
        self._lock = asyncio.Lock()
        self._failed = asyncio.Event()
        self.fault: str | None = "has not run yet"

    async def run(self) -> None:
        await self._node.gpus.driver_known.wait()
        while True:
            await self.once()
            if not self.fault:  # a run that an operator asks for may fail in the meantime
                self._failed.clear()
                await nap(self._failed, REPEAT_SECONDS)
            if self.fault:
                await asyncio.sleep(RETRY_SECONDS)

    async def once(self) -> None:
        self.fault = await self._find_fault()
        if self.fault:
            self._failed.set()

    async def _find_fault(self) -> str | None:
        whole = (each for each in self._node.gpus.values() if not each.spec.mig)
        gpu = next((each for each in whole if DrainCause.GPU_LOST not in each.drain_causes), None)
        native = self._node.settings.engine is Engine.NATIVE
        probe = self._probe_driver if native else self._probe_guard
        try:
            async with self._lock:
                result = await probe(gpu) if gpu else None
        except (HelperError, DriverError, OSError) as error:
            return str(error)
        faults = {None: "no GPU to test", CUDA_OUT_OF_MEMORY: None, 0: "it was let through"}
        return faults.get(result, f"CUDA error {result} before the allocation")

    async def _probe_guard(self, gpu: ManagedGpu) -> int:
        folder, uuid = self._node.settings.state.root / "self-test", gpu.uuid
        preloads = [str(folder / LIBRARY), *self._node.files.preloads()]
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(0o700)
        try:
            furnish(folder, self._library, [gpu.page.path], preloads, {})
            pages = TenantPages(folder, 1)
            pages.assign([uuid], claim_timeout=0)
            pages.set_share(uuid, LIMIT, LIMIT)
            pages.close()
            return await self._run("guard", gpu, preloads)
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    async def _probe_driver(self, gpu: ManagedGpu) -> int:
        cgroup = unified_root() / f"sublet-self-test-{secrets.token_hex(4)}"

        async def limit_to(size: int) -> None:
            arguments = (gpu.uuid, str(cgroup), Limits(0, size))
            await self._nvml.call(LANE, self._nvml.set_limits, *arguments, seconds=SET_SECONDS)

        async with AsyncExitStack() as undo:
            cgroup.mkdir()
            undo.callback(cgroup.rmdir)
            await limit_to(LIMIT)
            self._node.gpus.limits_work = True
            undo.push_async_callback(limit_to, UNLIMITED)
            return await self._run(str(cgroup), gpu, self._node.files.preloads())

    async def _run(self, limited_by: str, gpu: ManagedGpu, preloads: list[str]) -> int:
        environment = os.environ | {
            "LD_PRELOAD": " ".join(preloads),
            "CUDA_VISIBLE_DEVICES": gpu.uuid,
            "CUDA_MPS_PIPE_DIRECTORY": str(self._node.settings.state.gpus),  # which has no MPS
        }
        return await run_probe(["cap", str(LIMIT), limited_by], environment, PROBE_SECONDS)
