"""The one adapter for NVML. Its calls can hang for ever, so they run on threads of their own."""

import asyncio
import ctypes
import struct
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import pynvml

from sublet_statemachine.usage import Gpu

OPENING = "opening"  # the lane of `open` and `restart`
NO_ANSWER = "NVML does not answer"
NvmlError = pynvml.NVMLError
UNLIMITED = _NOT_AVAILABLE = 2**64 - 1
_PROCESS = struct.Struct("I4xQ8x")  # nvmlProcessInfo_t: the PID, and its memory


class DriverError(Exception):
    """NVML failed, or did not answer in time."""


@dataclass(frozen=True)
class Driver:
    version: str
    gpus: dict[str, Gpu]
    unreadable: int  # GPUs that the driver counts and cannot describe
    has_memory_limits: bool


@dataclass(frozen=True)
class Limits:
    soft: int
    hard: int


class _Lane:
    """A thread whose calls can hang without holding up those of another."""

    def __init__(self) -> None:
        self.thread = ThreadPoolExecutor(1, "nvml")
        self.in_call = threading.Lock()
        self.overdue: asyncio.Future[Any] | None = None

    def run[T](self, function: Callable[..., T], *arguments: Any) -> T:
        with self.in_call:
            try:
                return function(*arguments)
            except NvmlError as error:
                raise DriverError(f"NVML: {error}") from error


class Nvml:
    """The methods from `open` on block, and are meant for those before it.

    A lane is a GPU's UUID, or a name for other work.
    """

    def __init__(self) -> None:
        self._lanes: defaultdict[str, _Lane] = defaultdict(_Lane)
        self._handles: dict[str, Any] = {}
        self._is_open = False

    def start[T](self, lane: str, function: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        own = self._lanes[lane]
        return asyncio.wrap_future(own.thread.submit(own.run, function, *arguments))

    async def call[T](
        self, lane: str, function: Callable[..., T], *arguments: Any, seconds: float
    ) -> T:
        if (overdue := self._lanes[lane].overdue) and not overdue.done():
            raise DriverError(NO_ANSWER)
        future = self.start(lane, function, *arguments)
        await asyncio.wait([future], timeout=seconds)
        if not future.done():
            self._lanes[lane].overdue = future
            future.add_done_callback(lambda late: late.exception())
            raise DriverError(NO_ANSWER)
        return future.result()

    def free_unless_busy(self, uuid: str) -> int | None:
        """Has no deadline, so it is for a thread that nobody waits for."""
        lane = self._lanes[uuid]
        return None if lane.in_call.locked() else lane.run(self.free, uuid)

    def restart(self) -> Driver:
        """Drops what NVML remembers of a GPU that was lost. It can take seconds for each GPU."""
        with ExitStack() as stopped:
            for name, lane in list(self._lanes.items()):
                if name != OPENING:
                    if not lane.in_call.acquire(timeout=0.1):
                        return self.open()  # NVML must not be shut down under a call
                    stopped.callback(lane.in_call.release)
            self._handles, self._is_open = {}, False
            with suppress(NvmlError):
                pynvml.nvmlShutdown()
            return self.open()

    def open(self) -> Driver:
        """Also serves to look for GPUs again, and then disturbs no other call."""
        if not self._is_open:
            pynvml.nvmlInit()
            self._is_open = True
        gpus, count = {}, pynvml.nvmlDeviceGetCount()
        for index in range(count):
            with suppress(NvmlError):  # one failing GPU must not hide the rest
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                gpu = _describe(handle, index)
                gpus[gpu.uuid], self._handles[gpu.uuid] = gpu, handle
        has_limits = any(self._knows_limits(uuid) for uuid, gpu in gpus.items() if not gpu.mig)
        return Driver(pynvml.nvmlSystemGetDriverVersion(), gpus, count - len(gpus), has_limits)

    def _handle(self, uuid: str) -> Any:
        if uuid not in self._handles:
            raise NvmlError(pynvml.NVML_ERROR_GPU_IS_LOST)
        return self._handles[uuid]

    def free(self, uuid: str) -> int:
        return int(pynvml.nvmlDeviceGetMemoryInfo(self._handle(uuid), pynvml.nvmlMemory_v2).free)

    def processes(self, uuid: str) -> dict[int, int]:
        """Bytes by PID. A process may be on several lists, with the same figure on each."""
        used: dict[int, int] = {}
        for kind in ("Compute", "Graphics", "MPSCompute"):
            for pid, size in self._list(uuid, f"nvmlDeviceGet{kind}RunningProcesses_v3"):
                if pid and used.get(pid, -1) < size < _NOT_AVAILABLE:
                    used[pid] = size
        return used

    def _list(self, uuid: str, function: str) -> Iterator[tuple[int, int]]:
        """pynvml's own lists ask the driver twice, and take ten times as long for each row."""
        count, result = ctypes.c_uint(64), pynvml.NVML_ERROR_INSUFFICIENT_SIZE
        while result == pynvml.NVML_ERROR_INSUFFICIENT_SIZE:
            count.value *= 2
            rows = ctypes.create_string_buffer(count.value * _PROCESS.size)
            result = getattr(pynvml.nvmlLib, function)(
                self._handle(uuid), ctypes.byref(count), rows
            )
        if result and result != pynvml.NVML_ERROR_NOT_SUPPORTED:
            raise NvmlError(result)
        return _PROCESS.iter_unpack(b"" if result else rows.raw[: count.value * _PROCESS.size])

    def utilization(self, uuid: str, since_us: int) -> list[tuple[int, int, int]]:
        """Samples of (PID, time in microseconds, percent of that time spent in kernels)."""
        try:
            samples = pynvml.nvmlDeviceGetProcessUtilization(self._handle(uuid), since_us)
        except pynvml.NVMLError_NotFound:  # nothing ran
            return []
        return [(sample.pid, sample.timeStamp, sample.smUtil) for sample in samples]

    def limits(self, uuid: str, cgroup: str) -> Limits:
        answer = pynvml.c_nvmlGetMemoryLimits_v1_t(nameSpace=cgroup.encode())
        pynvml.nvmlDeviceGetMemoryLimits_v1(self._handle(uuid), answer)
        return Limits(answer.softLimit, answer.hardLimit)

    def set_limits(self, uuid: str, cgroup: str, limits: Limits) -> None:
        request = pynvml.c_nvmlSetMemoryLimits_v1_t(
            nameSpace=cgroup.encode(), softLimit=limits.soft, hardLimit=limits.hard
        )
        pynvml.nvmlDeviceSetMemoryLimits_v1(self._handle(uuid), request)

    def _knows_limits(self, uuid: str) -> bool:
        # With no limit set, a driver that has the feature gives all manner of errors too.
        try:
            self.limits(uuid, "/sys/fs/cgroup/")
        except pynvml.NVMLError_FunctionNotFound:
            return False
        except NvmlError:
            pass
        return True


def _describe(handle: Any, index: int) -> Gpu:
    memory = pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2)
    mig = False
    with suppress(pynvml.NVMLError_NotSupported):
        mig = pynvml.nvmlDeviceGetMigMode(handle)[0] == pynvml.NVML_DEVICE_MIG_ENABLE
    return Gpu(
        uuid=pynvml.nvmlDeviceGetUUID(handle),
        index=index,
        model=pynvml.nvmlDeviceGetName(handle),
        total=memory.total,
        capacity=memory.total - memory.reserved,
        mig=mig,
    )
