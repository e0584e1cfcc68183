"""Sees a real allocation refused by the guard, as proof that the cap works on this node."""

import asyncio
import os
import shutil

from sublet.card import Card
from sublet.guard.folder import LIBRARY, furnish
from sublet.guard.pages import TenantPages
from sublet.node import Node
from sublet.subprocesses import CUDA_OUT_OF_MEMORY, HelperError, run_probe
from sublet.tasks import nap
from sublet_statemachine.modes import Hold
from sublet_statemachine.sizes import MIB

LIMIT = 2 * MIB
PROBE_SECONDS = 60
RETRY_SECONDS = 5
REPEAT_SECONDS = 3600


class SelfTest:
    def __init__(self, node: Node) -> None:
        self._node = node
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
        try:
            async with self._lock:
                result = await self._probe(card) if card else None
        except (HelperError, OSError) as error:
            return str(error)
        faults = {None: "no GPU to test", CUDA_OUT_OF_MEMORY: None, 0: "it was let through"}
        return faults.get(result, f"CUDA error {result} before the allocation")

    async def _probe(self, card: Card) -> int:
        folder, uuid = self._node.settings.state.root / "self-test", card.gpu.uuid
        preloads = [str(folder / LIBRARY), *self._node.files.preloads()]
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            furnish(folder, self._node.library, [card.page.path], preloads, {})
            pages = TenantPages(folder, [uuid], claim_timeout=0)
            pages.set_share(uuid, LIMIT, LIMIT)
            pages.close()
            environment = os.environ | {
                "LD_PRELOAD": " ".join(preloads),
                "CUDA_VISIBLE_DEVICES": uuid,
                "CUDA_MPS_PIPE_DIRECTORY": str(folder),
            }
            return await run_probe(["cap", str(LIMIT)], environment, PROBE_SECONDS)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
