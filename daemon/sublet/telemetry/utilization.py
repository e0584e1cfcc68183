"""How busy each tenant keeps its GPUs."""

import asyncio
import time
from collections import Counter, defaultdict, deque
from statistics import fmean

from sublet.card import Card
from sublet.mps.supervisor import Mps
from sublet.node import Node
from sublet.nvml import DriverError, Nvml
from sublet.settings import Engine
from sublet.survey import Survey
from sublet_statemachine.fraction import Mode
from sublet_statemachine.ledger import FRESH_SECONDS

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

    def percent(self, card: Card, who: str) -> float | None:
        """`who` is a tenant's ID, or MPS_SERVER."""
        window = self._windows.get(card.gpu.uuid, {}).get(who)
        return round(fmean(window), 1) if window else None

    async def run(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            # One call for each GPU, so that a claim never queues behind all of them.
            for uuid, card in list(self._node.cards.items()):
                latest = await self._poll(card) if card.tenants else {}
                old = self._windows.get(uuid, {})
                self._windows[uuid] = {
                    who: deque([*old.get(who, ()), min(percent, 100)], WINDOW_POLLS)
                    for who, percent in latest.items()
                }

    async def _poll(self, card: Card) -> dict[str, float]:
        since_us = int((time.time() - POLL_SECONDS) * 1e6)
        try:
            samples = await self._nvml.call(
                self._nvml.utilization, card.gpu.uuid, since_us, seconds=FRESH_SECONDS
            )
        except DriverError:  # unknown; the survey reports a driver that fails
            return {}
        by_pid = percent_by_pid(samples)
        if card.tenants_mode is Mode.SM_SHARING or self._node.settings.engine is Engine.NATIVE:
            # The driver credits all of the clients' work to their server.
            servers = self._mps.pids
            return {MPS_SERVER: sum(by_pid.get(pid, 0) for pid in servers)} if servers else {}
        percents = dict.fromkeys(card.tenants, 0.0)
        for member in self._survey.members(card):
            if member.tenant in percents:
                percents[member.tenant] += by_pid.get(member.handle.pid, 0)
        return percents
