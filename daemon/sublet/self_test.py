"""Sees a real allocation refused, as proof that the cap works on this node."""

import asyncio
import os
import secrets
import shutil
from contextlib import AsyncExitStack

from sublet.card import Card
from sublet.driver_limits import SET_SECONDS, unified_root
from sublet.guard.folder import LIBRARY, furnish
from sublet.guard.pages import TenantPages
from sublet.node import Node
from sublet.nvml import UNLIMITED, DriverError, Limits, Nvml
from sublet.settings import Engine
from sublet.subprocesses import CUDA_OUT_OF_MEMORY, HelperError, run_probe
from sublet.tasks import nap
from sublet_statemachine.modes import Hold
from sublet_statemachine.sizes import MIB

LIMIT = 2 * MIB
PROBE_SECONDS = 60
RETRY_SECONDS = 5
REPEAT_SECONDS = 3600


class SelfTest:
    def __init__(self, node: Node, nvml: Nvml) -> None:
        self._node = node
        self._nvml = nvml
        self._lock = asyncio.Lock()
        self._failed = asyncio.Event()
        self.fault: str | None = "has not run yet"

    async def run(self) -> None:
        await self._node.driver_known.wait()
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
        cards = self._node.cards.values()
        card = next((c for c in cards if not c.gpu.mig and Hold.GPU_LOST not in c.holds), None)
        native = self._node.settings.engine is Engine.NATIVE
        probe = self._probe_driver if native else self._probe_guard
        try:
            async with self._lock:
                result = await probe(card) if card else None
        except (HelperError, DriverError, OSError) as error:
            return str(error)
        faults = {None: "no GPU to test", CUDA_OUT_OF_MEMORY: None, 0: "it was let through"}
        return faults.get(result, f"CUDA error {result} before the allocation")

    async def _probe_guard(self, card: Card) -> int:
        folder, uuid = self._node.settings.state.root / "self-test", card.gpu.uuid
        preloads = [str(folder / LIBRARY), *self._node.files.preloads()]
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            furnish(folder, self._node.library, [card.page.path], preloads, {})
            pages = TenantPages(folder, 1)
            pages.assign([uuid], claim_timeout=0)
            pages.set_share(uuid, LIMIT, LIMIT)
            pages.close()
            return await self._run("guard", card, preloads)
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    async def _probe_driver(self, card: Card) -> int:
        cgroup = unified_root() / f"sublet-self-test-{secrets.token_hex(4)}"

        async def limit_to(size: int) -> None:
            arguments = (card.gpu.uuid, str(cgroup), Limits(0, size))
            await self._nvml.call(self._nvml.set_limits, *arguments, seconds=SET_SECONDS)

        async with AsyncExitStack() as undo:
            cgroup.mkdir()
            undo.callback(cgroup.rmdir)
            await limit_to(LIMIT)
            undo.push_async_callback(limit_to, UNLIMITED)
            return await self._run(str(cgroup), card, self._node.files.preloads())

    async def _run(self, limited_by: str, card: Card, preloads: list[str]) -> int:
        environment = os.environ | {
            "LD_PRELOAD": " ".join(preloads),
            "CUDA_VISIBLE_DEVICES": card.gpu.uuid,
            "CUDA_MPS_PIPE_DIRECTORY": str(self._node.settings.state.gpus),  # which has no MPS
        }
        return await run_probe(["cap", str(LIMIT), limited_by], environment, PROBE_SECONDS)
