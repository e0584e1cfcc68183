"""Work on stories that can wait, and so must not hold up an admission or a reclaim."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from sublet.reporting.reports import Story

log = logging.getLogger(__name__)

DELAY_SECONDS = 0.2


class Backlog:
    """Handles stories a little later, on a thread of its own. When full, it drops the oldest."""

    def __init__(self, handle: Callable[[Story], None], length: int) -> None:
        self._handle = handle
        self._stories: deque[Story] = deque(maxlen=length)
        self._thread = ThreadPoolExecutor(1, "backlog")
        self._waiting = asyncio.Event()

    def add(self, story: Story) -> None:
        self._stories.append(story)
        self._waiting.set()

    async def run(self) -> None:
        while await self._waiting.wait():
            await asyncio.sleep(DELAY_SECONDS)
            await self.flush()

    async def flush(self) -> None:
        stories = list(self._stories)
        self._stories.clear()
        self._waiting.clear()
        await asyncio.shield(asyncio.wrap_future(self._thread.submit(self._work, stories)))

    def _work(self, stories: list[Story]) -> None:
        try:
            for story in stories:
                self._handle(story)
        except Exception as error:  # such as a full disk, which must not stop the daemon
            log.warning("reports were lost: %r", error)
