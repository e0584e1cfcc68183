"""How busy each tenant keeps its GPUs."""

import asyncio
import time
from collections import Counter, defaultdict, deque
from statistics import fmean

from sublet.node.gpus import ManagedGpu
from sublet.node.node import Node
from sublet.nvidia.nvml import DriverError, Nvml
from sublet.observe.survey import Survey
from sublet.services.mps import Mps
from sublet.settings import Engine
from sublet_statemachine.fraction import Mode
from sublet_statemachine.usage import FRESH_SECONDS

POLL_SECONDS = 2
# The driver samples coarsely: in one second, four equal tenants got 40, 40, 20 and no entry.
WINDOW_POLLS = 5
MPS_SERVER = "MPS server"


def percent_by_pid(samples: list[tuple[int, int, int]]) -> dict[int, float]:
    """A process has no sample for a period in which it was idle."""
    periods = max(Counter(pid for pid, _, _ in samples).values(), default=1)
    percents: defaultdict[int, float] = defaultdict(float)
    for pid, _, percent in samples:
        percents[pid] += percent / periods
    return percents


class Utilization:
    def __init__(self, node: Node, survey: Survey, nvml: Nvml, mps: Mps) -> None:
        self._node = node
        self._survey = survey
        self._nvml = nvml
        self._mps = mps
        self._windows: dict[str, dict[str, deque[float]]] = {}

    def percent(self, gpu: ManagedGpu, who: str) -> float | None:
        """`who` is a tenant's ID, or MPS_SERVER."""
        window = self._windows.get(gpu.uuid, {}).get(who)
        return round(fmean(window), 1) if window else None

    async def run(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            for uuid, gpu in list(self._node.gpus.items()):
                latest = await self._poll(gpu) if gpu.tenants else {}
                old = self._windows.get(uuid, {})
                self._windows[uuid] = {
                    who: deque([*old.get(who, ()), min(percent, 100)], WINDOW_POLLS)
                    for who, percent in latest.items()
                }

    async def _poll(self, gpu: ManagedGpu) -> dict[str, float]:
        since_us = int((time.time() - POLL_SECONDS) * 1e6)
        try:
            samples = await self._nvml.call(
                gpu.uuid, self._nvml.utilization, gpu.uuid, since_us, seconds=FRESH_SECONDS
            )
        except DriverError:  # unknown; the survey reports a driver that fails
            return {}
        by_pid = percent_by_pid(samples)
        if gpu.tenants_mode is Mode.SM_SHARING or self._node.settings.engine is Engine.NATIVE:
            # The driver credits all of the clients' work to their server.
            servers = self._mps.pids
            return {MPS_SERVER: sum(by_pid.get(pid, 0) for pid in servers)} if servers else {}
        percents = dict.fromkeys(gpu.tenants, 0.0)
        for process in self._survey.processes_on(gpu):
            if process.tenant in percents:
                percents[process.tenant] += by_pid.get(process.handle.pid, 0)
        return percents
