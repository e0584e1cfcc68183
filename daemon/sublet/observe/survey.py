"""Which GPUs are read in a turn. Each is read on its own, so one that hangs delays no other."""

import asyncio
import logging
import math
import threading
import time
from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from sublet.node.gpus import ManagedGpu
from sublet.node.node import Node
from sublet.node.tenant import Tenant
from sublet.nvidia.nvml import NO_ANSWER, DriverError, Nvml
from sublet.observe.sampler import GpuProcess, Reading, Sampler
from sublet.observe.tally import Activity, Tally
from sublet.reporting.reports import announce
from sublet_statemachine.modes import DrainCause
from sublet_statemachine.usage import FRESH_SECONDS

log = logging.getLogger(__name__)

# A killed process takes the driver some 150 ms to clear, and the watchdog has 250 ms in all.
GLANCE_SECONDS = 0.07
READ_SECONDS = 0.5  # for each GPU, whether or not it seems to have changed
LIST_SECONDS = 2  # for its processes, even if free memory and all guards are as they were
PATIENCE_SECONDS = 0.02  # a turn waits this long for its readings, so that it sees them together


@dataclass
class _Read:
    reading: asyncio.Future[Reading | None]
    began: float
    activity: Activity
    waiters: list[asyncio.Future[None]]
    is_close: bool


@dataclass
class _Followed:
    gpu: ManagedGpu
    tally: Tally
    read_at: float = -math.inf
    listed_at: float = -math.inf
    all_asked_at: float = -math.inf  # for their guards' activity
    is_outdated: bool = False
    read: _Read | None = None  # under way
    waiters: list[asyncio.Future[None]] = field(default_factory=list)  # for the next
    wanted: set[str] = field(default_factory=set)  # the tenants that they wait for
    fault: str | None = "NVML has not answered yet"


class Survey:
    def __init__(
        self, node: Node, nvml: Nvml, taking_orders: Callable[[str], Container[int]]
    ) -> None:
        self._node = node
        self._nvml = nvml
        self._taking_orders = taking_orders
        self._sampler = Sampler(nvml, node.tenants.index)
        self._followed: dict[str, _Followed] = {}
        self._all_read_at = -math.inf
        self.on_reading: list[Callable[[ManagedGpu], None]] = []

    def fault_of(self, gpu: ManagedGpu) -> str | None:
        return self._follow(gpu).fault

    def processes_on(self, gpu: ManagedGpu) -> Mapping[GpuProcess, int]:
        reading = self._follow(gpu).tally.reading
        return reading.used if reading else {}

    def processes_of(self, tenant: Tenant) -> dict[int, GpuProcess]:
        listed = (each for gpu in self._node.gpus.of(tenant) for each in self.processes_on(gpu))
        return {each.handle.pid: each for each in listed if each.tenant == tenant.id}

    async def fresh_look(
        self, gpus: Iterable[ManagedGpu], seconds: float, only: Tenant | None = None
    ) -> bool:
        """Whether each was read in time, after this call. `only` one tenant's guards may matter."""
        looks = {gpu: asyncio.get_running_loop().create_future() for gpu in gpus}
        for gpu, look in looks.items():
            followed = self._follow(gpu)
            followed.waiters.append(look)
            followed.wanted.update([only.id] if only else gpu.tenants)
        self._node.wake.set()
        try:
            late = (await asyncio.wait(looks.values(), timeout=seconds))[1] if looks else ()
        finally:
            for gpu, look in looks.items():
                with suppress(ValueError):  # or they would pile up while NVML hangs
                    self._follow(gpu).waiters.remove(look)
        return not late and all(gpu.usage for gpu in looks)

    @property
    def seconds_to_rest(self) -> float:
        """Until the next turn, if nothing asks for one."""
        if any(gpu.is_emptying for gpu in self._node.gpus.values()):
            return GLANCE_SECONDS
        return self._all_read_at + READ_SECONDS - time.monotonic()

    async def look(self, closely: Mapping[str, float]) -> None:
        """Brings each GPU's usage up to date, if it is due.

        Those to look at `closely` are listed once that much of their memory is free.
        """
        now = time.monotonic()
        if now - self._all_read_at >= READ_SECONDS:
            self._all_read_at = now
        everything = [self._follow(gpu) for gpu in self._node.gpus.values()]
        due = [each for each in everything if not each.read and self._is_due(each, closely)]
        if started := [self._start(each, closely.get(each.gpu.uuid)) for each in due]:
            await asyncio.wait(started, timeout=PATIENCE_SECONDS)
        for followed in everything:
            try:
                self._take_in(followed)
            except Exception as error:
                self._lose(followed, error)

    def _follow(self, gpu: ManagedGpu) -> _Followed:
        if gpu.uuid not in self._followed:
            self._followed[gpu.uuid] = _Followed(gpu, Tally(gpu, self._taking_orders))
        return self._followed[gpu.uuid]

    def _is_due(self, followed: _Followed, closely: Container[str]) -> bool:
        gpu, is_wanted = followed.gpu, followed.is_outdated or bool(followed.waiters)
        is_routine = followed.read_at < self._all_read_at
        return is_routine or is_wanted or gpu.uuid in closely or gpu.is_emptying

    def _start(self, followed: _Followed, level: float | None) -> asyncio.Future[Reading | None]:
        gpu, now = followed.gpu, time.monotonic()
        # Read first: a guard trusts a figure only if its process has done nothing since.
        wanted, followed.wanted = followed.wanted | followed.tally.restless, set()
        if level is not None or now - followed.all_asked_at >= LIST_SECONDS:
            wanted, followed.all_asked_at = set(gpu.tenants), now
        tenants = (gpu.tenants[key] for key in wanted if key in gpu.tenants)
        activity = {tenant.id: tenant.binding.pages.activity() for tenant in tenants}
        is_close, unless_free = level is not None, self._no_news(followed, level, activity)
        reading = self._nvml.start(gpu.uuid, self._sampler.read, gpu.uuid, is_close, unless_free)
        followed.read = _Read(reading, now, activity, followed.waiters, is_close)
        followed.waiters, followed.is_outdated, followed.read_at = [], False, now
        return reading

    def _no_news(
        self, followed: _Followed, level: float | None, activity: Activity
    ) -> tuple[int, float]:
        """The range of free memory in which listing the processes would tell nothing."""
        usage, since = followed.gpu.usage, time.monotonic() - followed.listed_at
        if not usage or followed.waiters:
            return 0, 0
        if level is not None:  # if memory has been taken since, that may call for more to be done
            return usage.free, level if since < READ_SECONDS else 0
        is_at_rest = not followed.tally.is_news(activity) and not followed.gpu.residue
        return usage.free, usage.free + 1 if is_at_rest and since < LIST_SECONDS else 0

    def _take_in(self, followed: _Followed) -> None:
        gpu, read = followed.gpu, followed.read
        if read and not read.reading.done():
            read.reading.remove_done_callback(self._wake)
            read.reading.add_done_callback(self._wake)
            if time.monotonic() - read.began > FRESH_SECONDS and followed.fault != NO_ANSWER:
                log.warning("%s for %s; nobody on it is harmed meanwhile", NO_ANSWER, gpu.spec)
                followed.fault = NO_ANSWER
        elif read:
            followed.read = None
            for waiter in read.waiters:
                waiter.set_result(None)
            if followed.waiters or followed.is_outdated:
                self._node.wake.set()
            if reading := read.reading.result():
                followed.listed_at = reading.at
            elif not read.is_close and (last := followed.tally.reading):
                reading = replace(last, at=read.began, shows_exits=False)
            if reading:
                self._accept(followed, reading, read.activity)
        if gpu.changed:
            followed.tally.update()

    def _accept(self, followed: _Followed, reading: Reading, activity: Activity) -> None:
        gpu = followed.gpu
        has_changed = bool(gpu.changed)  # a tenant may have left as we were reading
        followed.tally.take_in(reading, activity)
        followed.fault = None
        gpu.drain_for(DrainCause.GPU_LOST, False)
        if gpu.residue and not has_changed:
            gpu.residue = any(p.tenant and p.tenant not in gpu.tenants for p in reading.used)
            gpu.follow()
        announce(self.on_reading, gpu)

    def _lose(self, followed: _Followed, error: Exception) -> None:
        if str(error) != followed.fault and not isinstance(error, DriverError):
            log.error("%s could not be read", followed.gpu.spec, exc_info=error)
        followed.fault = str(error)
        followed.tally.lose()
        followed.gpu.drain_for(DrainCause.GPU_LOST, True)

    def _wake(self, _: object) -> None:
        self._node.wake.set()

    def start_glancing(self) -> None:
        """Asks for a look whenever a GPU has changed.

        On a thread, as waking the event loop for each glance would cost more than the glance.
        """
        loop = asyncio.get_running_loop()

        def keep_glancing() -> None:
            while True:
                time.sleep(GLANCE_SECONDS)
                for followed in list(self._followed.values()):  # the copy is atomic
                    if not followed.read and self._seems_changed(followed):
                        followed.is_outdated = True
                        loop.call_soon_threadsafe(self._node.wake.set)

        threading.Thread(target=keep_glancing, name="glance", daemon=True).start()

    def _seems_changed(self, followed: _Followed) -> bool:
        gpu, usage = followed.gpu, followed.gpu.usage
        if not usage or not (gpu.tenants or gpu.residue):
            return False
        with suppress(DriverError):
            is_as_seen = not followed.tally.restless and not gpu.is_emptying
            return not is_as_seen or self._nvml.free_unless_busy(gpu.uuid) not in (None, usage.free)
        return True
