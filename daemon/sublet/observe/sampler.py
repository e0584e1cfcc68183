"""Reads a GPU, and ties each process on it to its tenant. Runs on that GPU's own thread."""

import os
import time
from dataclasses import dataclass
from weakref import WeakValueDictionary

from sublet.node.membership import TenantIndex
from sublet.nvidia.nvml import Nvml
from sublet.system.procfs import Handle, read_stat


@dataclass(eq=False)
class GpuProcess:
    """A process that NVML lists. It is one object for all its GPUs, so that all see it end."""

    handle: Handle
    tenant: str | None
    ending_since: float | None = None

    def note_ending(self) -> None:
        self.ending_since = self.ending_since or time.monotonic()


@dataclass(frozen=True)
class Reading:
    at: float
    free: int
    used: dict[GpuProcess, int]
    shows_exits: bool


class Sampler:
    def __init__(self, nvml: Nvml, index: TenantIndex) -> None:
        self._nvml = nvml
        self._index = index
        self._known: dict[str, dict[int, GpuProcess]] = {}
        self.processes: WeakValueDictionary[int, GpuProcess] = WeakValueDictionary()

    def read(self, uuid: str, closely: bool, unless_free: tuple[int, float]) -> Reading | None:
        """None, with no process listed, if free memory lies in that range."""
        at, free = time.monotonic(), self._nvml.free(uuid)
        if unless_free[0] <= free < unless_free[1]:
            return None
        used, known = self._nvml.processes(uuid), self._known.get(uuid, {})
        # Nobody is harmed on a reading that is not close, so only that one pays to be exact.
        processes = {
            pid: known[pid]
            for pid in used
            if pid in known and not (closely and _is_recycled(known[pid]))
        }
        new = {pid: self._identify(pid) for pid in used.keys() - processes.keys()}
        processes |= new
        if new and closely:
            # Only a figure read after the pidfd was opened is sure to be of that very process.
            at, free, used = time.monotonic(), self._nvml.free(uuid), self._nvml.processes(uuid)
        self._known[uuid] = processes
        sizes = {process: used[pid] for pid, process in processes.items() if pid in used}
        for process in sizes if closely else ():
            if process.ending_since is None and process.handle.is_leaving():
                process.note_ending()
        return Reading(at, free, sizes, closely)

    def _identify(self, pid: int) -> GpuProcess:
        if (known := self.processes.get(pid)) and not known.handle.has_exited():
            return known
        if not (handle := Handle.open(pid)):
            # It died unseen, as during a restart, and its memory is on the way back.
            return known or GpuProcess(Handle.exited(pid), None, time.monotonic())
        process = GpuProcess(handle, self._index.tenant_of(pid))
        if (stat := read_stat(pid)) and stat.parent == os.getpid():
            process.note_ending()  # our own probe: nobody must give way for its context
        if known:
            self.processes[pid] = process
        return self.processes.setdefault(pid, process)  # another GPU's thread may have been first


def _is_recycled(process: GpuProcess) -> bool:
    return process.handle.has_exited() and Handle.open(process.handle.pid) is not None
