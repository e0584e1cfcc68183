"""Small pieces that the daemon's loops share."""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from sublet.system.procfs import Handle

log = logging.getLogger(__name__)
_running: set[asyncio.Task[Any]] = set()


def spawn(work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
    """Runs a short job that nobody awaits. Its failure is logged and stops nothing else."""
    task = asyncio.create_task(work)
    _running.add(task)
    task.add_done_callback(_finished)
    return task


def _finished(task: asyncio.Task[Any]) -> None:
    _running.discard(task)
    if not task.cancelled() and task.exception():
        log.error("%s failed", task.get_coro(), exc_info=task.exception())


async def nap(wake: asyncio.Event, seconds: float) -> None:
    """Sleeps until the event is set or the time is over, and clears the event."""
    timer = asyncio.get_running_loop().call_later(seconds, wake.set)
    await wake.wait()
    timer.cancel()
    wake.clear()


async def exit_of(process: Handle, seconds: float) -> bool:
    """Whether the process exits within that time."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not process.has_exited():
                await asyncio.sleep(0.005)
    return process.has_exited()


class RateLimit:
    """A token bucket that makes its callers wait."""

    def __init__(self, per_second: float, burst: int) -> None:
        self._interval = 1 / per_second
        self._burst_seconds = burst / per_second
        self._paid_until = 0.0

    async def wait(self) -> None:
        now = asyncio.get_running_loop().time()
        self._paid_until = max(self._paid_until, now - self._burst_seconds) + self._interval
        if self._paid_until > now:
            await asyncio.sleep(self._paid_until - now)
