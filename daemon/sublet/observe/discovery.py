"""Finds the driver and its GPUs, and keeps looking while any is missing."""

import asyncio
import logging
import time

from sublet.node.node import Node
from sublet.nvidia.nvml import OPENING, DriverError, Nvml
from sublet.settings import Engine
from sublet.system.errors import StartError
from sublet_statemachine.modes import DrainCause

log = logging.getLogger(__name__)

POLL_SECONDS = 2
RESTART_SECONDS = 30
OPEN_SECONDS = 60  # NVML takes seconds a GPU to start where persistence mode is off


class Discovery:
    def __init__(self, node: Node, nvml: Nvml) -> None:
        self._node = node
        self._nvml = nvml
        self._restarted_at = time.monotonic()
        self.has_tried = False
        self.fault: str | None = "NVML has not answered yet"

    async def run(self) -> None:
        while True:
            if self._misses_a_gpu():
                await self._discover()
            await asyncio.sleep(POLL_SECONDS)

    def _misses_a_gpu(self) -> bool:
        gpus, driver = self._node.gpus, self._node.gpus.driver
        if self.fault or not gpus or not driver or driver.unreadable:
            return True
        is_lost = any(DrainCause.GPU_LOST in gpu.drain_causes for gpu in gpus.values())
        return is_lost or not driver.gpus.keys() <= gpus.keys()

    def _may_restart(self) -> bool:
        """Not while that would hold up the tenants of a GPU that works."""
        is_serving = any(gpu.tenants and gpu.usage for gpu in self._node.gpus.values())
        return not is_serving and time.monotonic() - self._restarted_at > RESTART_SECONDS

    async def _discover(self) -> None:
        node, look = self._node, self._nvml.open
        if self._may_restart():
            look, self._restarted_at = self._nvml.restart, time.monotonic()
        try:
            driver = await self._nvml.call(OPENING, look, seconds=OPEN_SECONDS)
        except DriverError as error:
            if str(error) != self.fault:
                log.warning("%s; nobody is harmed until NVML works", error)
            self.fault, self.has_tried = str(error), True
            return
        if node.settings.engine is Engine.NATIVE and not driver.has_memory_limits:
            raise StartError(
                f"--engine native needs the memory limits of driver r615 or newer, and driver "
                f"{driver.version} has none; use the default engine, guard"
            )
        if driver != node.gpus.driver:
            log.info("driver %s, %d GPUs", driver.version, len(driver.gpus))
        node.gpus.learn(driver, node.tenants.values())
        self.fault, self.has_tried = None, True
        node.wake.set()
