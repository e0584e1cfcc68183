"""Reports the processes that run in other tenants' turns, since no guard holds their work."""

from collections.abc import Callable, Container, Iterable, Iterator
from weakref import WeakKeyDictionary

from sublet.node.gpus import ManagedGpu
from sublet.node.node import Node
from sublet.observe.sampler import GpuProcess
from sublet.observe.survey import Survey
from sublet.reporting.reports import Notice

# A process is reported when two looks have found it, which a health check of MPS does not outlast.
LOOK_SECONDS = 2


class UnheldProcesses:
    def __init__(self, node: Node, survey: Survey, own_pids: Callable[[], Container[int]]) -> None:
        self._node = node
        self._survey = survey
        self._own_pids = own_pids
        self._looked_at = 0.0
        self._sightings: WeakKeyDictionary[GpuProcess, int] = WeakKeyDictionary()

    def look(self, gpus: Iterable[ManagedGpu], now: float) -> None:
        if now - self._looked_at < LOOK_SECONDS:
            return
        self._looked_at = now
        found = {process: gpu for gpu in gpus for process in self._find(gpu)}
        for process, gpu in found.items():
            self._sightings[process] = self._sightings.get(process, 0) + 1
            if self._sightings[process] == 2:
                self._report(process, gpu)

    def _find(self, gpu: ManagedGpu) -> Iterator[GpuProcess]:
        listed = [each for each in self._survey.processes_on(gpu) if not each.ending_since]
        pids, own = [each.handle.pid for each in listed], self._own_pids()
        tenants = (gpu.tenants[t] for t in gpu.tenants.keys() & {each.tenant for each in listed})
        held = {t.id: t.binding.pages.keeping_turns(gpu.uuid, pids) for t in tenants}
        for process, pid in zip(listed, pids, strict=True):
            if pid not in held.get(process.tenant or "", ()) and pid not in own:
                yield process

    def _report(self, process: GpuProcess, gpu: ManagedGpu) -> None:
        tenant = gpu.tenants.get(process.tenant or "")
        why = "it belongs to no tenant; stop it, or give it a fraction"
        if tenant:
            why = "it has no guard, or one from before compute terms; restart it with the guard"
        text = (
            f"process {process.handle.pid} on {gpu.spec} keeps to no compute limit and runs in "
            f"other tenants' turns, as {why}"
        )
        self._node.reporter.notice(Notice("NotHeld", text, tenant.subject if tenant else None))
