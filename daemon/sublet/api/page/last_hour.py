"""Samples of each GPU for the chart. They are kept in memory, so a restart begins it anew."""

import asyncio
import time
from collections import deque
from itertools import takewhile
from typing import NamedTuple

from sublet.api.figures import Figures
from sublet.api.page.view import gpu_view
from sublet.node.gpus import Gpus
from sublet_statemachine.sizes import MIB

HOUR_SECONDS = 3600
SAMPLE_SECONDS = 5


class Sample(NamedTuple):
    number: int
    at: float  # wall-clock seconds
    # By a GPU's index: MiB guaranteed, borrowed and parked, and percent of compute
    gpus: dict[int, tuple[int, int, int, float | None]]


class LastHour:
    def __init__(self, gpus: Gpus, figures: Figures) -> None:
        self._gpus = gpus
        self._figures = figures
        self._samples: deque[Sample] = deque(maxlen=HOUR_SECONDS // SAMPLE_SECONDS)

    def after(self, number: int) -> list[Sample]:
        return list(takewhile(lambda each: each.number > number, reversed(self._samples)))[::-1]

    async def run(self) -> None:
        await self._gpus.driver_known.wait()
        while True:
            number = self._samples[-1].number + 1 if self._samples else 1
            self._samples.append(sample := Sample(number, round(time.time(), 1), {}))
            for view in (gpu_view(gpu, self._figures) for gpu in self._gpus.values()):
                if memory := view["memory"]:
                    sample.gpus[view["index"]] = (
                        memory["guaranteed"] // MIB,
                        memory["borrowed"] // MIB,
                        memory["parked"] // MIB,
                        view["compute"],
                    )
            await asyncio.sleep(SAMPLE_SECONDS)
