"""What each of the runtime's events means for the node's tenants."""

import asyncio
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sublet.guard.own_preloads import PRELOAD_FILE, add_own_preloads
from sublet.node.admission import Admission
from sublet.node.injection import preload_file_of
from sublet.node.tenant import Binding, Member, Tenant
from sublet.nri import messages
from sublet.reporting.reports import Notice, announce
from sublet.reporting.subjects import Container, Subject
from sublet.services.driver_limits import DriverLimits
from sublet.services.lifetimes import Lifetimes
from sublet.services.mps import Mps
from sublet.settings import Engine
from sublet.sources.adjustments import adjustment, passed_over
from sublet.sources.container_processes import find_process, process_of
from sublet.sources.terms import Terms
from sublet.system import termination_log
from sublet.system.procfs import Handle
from sublet.system.tasks import exit_of, spawn
from sublet_statemachine.admission import DrainedError
from sublet_statemachine.fraction import RefusedError

STOP_SECONDS = 2
MPS_SECONDS = 0.5
# Older runtimes announce nothing that happens while they synchronize a plugin.
UNANNOUNCED_SECONDS = 2
_CREATED, _STOPPED = 1, 4
_UNCAPPED = "this container was created while sublet was away, so nothing caps its GPU memory"


class Containers:
    def __init__(
        self,
        terms: Terms,
        admission: Admission,
        lifetimes: Lifetimes,
        limits: DriverLimits,
        mps: Mps,
    ) -> None:
        self._terms = terms
        self._admission = admission
        self._node = terms.node
        self._lifetimes = lifetimes
        self._limits = limits
        self._mps = mps
        self._tenants = self._node.tenants.by_container
        self._unstarted: set[str] = set()  # in the last snapshot, and not heard of since
        self.on_drained_gpu: list[Callable[[Container, str], None]] = []

    def configure(self, runtime: str) -> None:
        self._node.handover.runtime = runtime

    def create(self, pod: Any, container: Any) -> Any:
        asked, subject = self._terms.of(pod, container), _subject(pod, container)
        reading, tenants = asked.reading, self._node.tenants
        for fault in reading.forgiven:
            self._node.reporter.notice(Notice("BadAnnotation", f"passed over: {fault}", subject))
        try:
            if reading.refusals:
                raise RefusedError(" | ".join(reading.refusals))
            if not reading.fraction:
                return passed_over() if reading.forgiven else messages.CreateReply()
            self._release_predecessors(pod.uid, container.name)
            if tenant := tenants.by_resource_claim.get(asked.resource_claim or ""):
                return adjustment(container, self._admission.join(tenant, _ids(pod, container)))
            _, given, _ = self._admission.admit(
                subject, reading.fraction, None, asked.resource_claim, asked.was_placed
            )
            return adjustment(container, given)
        except RefusedError as refusal:
            self._admission.refuse(subject, refusal)
            if isinstance(refusal, DrainedError):
                announce(self.on_drained_gpu, subject.container, refusal.uuid)
            raise

    async def start(self, pod: Any, container: Any) -> None:
        """The container's process exists, and has not run its entrypoint yet."""
        self._unstarted.discard(container.id)
        tenant, process = self._tenant_in(container), process_of(container)
        try:
            if not tenant:
                if self._is_uncapped(pod, container) and not self._node.overrides.harmless:
                    raise RefusedError(f"{_UNCAPPED}; the kubelet will make it anew")
            elif process:
                holder = self._anchor(tenant, container, process)
                await self._add_own_preloads(tenant, container, process)
                if tenant.grant.engine is Engine.NATIVE:
                    await self._require_mps()
                await self._limits.apply(tenant, process.pid, holder)
            elif tenant.grant.engine is Engine.NATIVE:
                raise RefusedError("the runtime did not say which process the container has")
        except RefusedError as refusal:
            self._admission.refuse(_subject(pod, container), refusal)
            if process:  # CRI-O only logs the error; containerd should get to report it first
                asyncio.get_running_loop().call_later(0.2, process.send, signal.SIGKILL)
            raise

    def _anchor(self, tenant: Tenant, container: Any, process: Handle) -> Binding | Member:
        if member := tenant.binding.members.get(container.id):
            member.anchor = process.identity
            self._node.tenants.save(tenant)
            return member
        self._lifetimes.anchor(tenant, process)
        return tenant.binding

    async def _add_own_preloads(self, tenant: Tenant, container: Any, process: Handle) -> None:
        candidates = {tenant.binding.folder / "preload", preload_file_of(tenant, container.id)}
        try:
            for ours in candidates & {Path(mount.source) for mount in container.mounts}:
                await add_own_preloads(ours, process.pid)
        except OSError as error:
            text = f"its own {PRELOAD_FILE} could not be read: {error.strerror or 'no answer'}"
            if not process.has_exited():
                self._node.reporter.notice(Notice("NoOwnPreloads", text, tenant.subject))

    async def _require_mps(self) -> None:
        """With no guard to hold it back, a client that finds no MPS silently runs without."""
        await self._mps.until_up(MPS_SECONDS)
        if self._mps.state != "running":
            raise RefusedError(f"the native engine needs MPS, which is {self._mps.state}")

    def stop(self, container: Any) -> None:
        self._unstarted.discard(container.id)
        if tenant := self._tenants.get(container.id):
            self._node.tenants.leave(tenant, container.id)

    def synchronize(self, snapshot: Any) -> None:
        """Events are never replayed, so all that happened while we were away shows only here."""
        pods = {pod.id: pod for pod in snapshot.pods}
        present = {each.id: each for each in snapshot.containers if each.state != _STOPPED}
        for container_id, tenant in list(self._tenants.items()):
            # Some runtimes leave running containers out, so the processes have the last word.
            if container_id in present or self._is_running(tenant, container_id):
                continue
            if container_id in tenant.binding.members:
                self._node.tenants.leave(tenant, container_id)
            else:
                self._lifetimes.search(tenant)
        for container in present.values():
            pod = pods.get(container.pod_id)
            if pod and (container.id in self._tenants or self._is_uncapped(pod, container)):
                if container.state == _CREATED:
                    self._unstarted.add(container.id)
                spawn(self._adopt_or_stop(pod, container))

    async def _adopt_or_stop(self, pod: Any, container: Any) -> None:
        if container.state == _CREATED:
            await asyncio.sleep(UNANNOUNCED_SECONDS)
            if container.id not in self._unstarted:
                return
            self._unstarted.remove(container.id)
        process = process_of(container) or await asyncio.to_thread(find_process, container.id)
        tenant = self._tenant_in(container)
        if not process or process.has_exited():
            return
        try:
            if not tenant:
                raise RefusedError(_UNCAPPED)
            holder = self._anchor(tenant, container, process)
            await self._add_own_preloads(tenant, container, process)
            if holder.cgroup:  # we may have been killed between noting a limit and setting it
                self._limits.follow(tenant)
            else:
                await self._limit_late(tenant, process, holder)
        except RefusedError as refusal:
            await self._stop(_subject(pod, container), process, str(refusal))

    async def _limit_late(self, tenant: Tenant, process: Handle, holder: Binding | Member) -> None:
        if tenant.grant.engine is Engine.NATIVE:
            raise RefusedError("this container started while sublet was away, with no driver limit")
        await self._node.gpus.driver_known.wait()
        try:
            if tenant.id in self._node.tenants:
                await self._limits.apply(tenant, process.pid, holder)
        except RefusedError as refusal:  # the guard has capped it all along
            self._node.reporter.notice(Notice("NoDriverLimit", str(refusal), tenant.subject))

    async def _stop(self, subject: Subject, process: Handle, cause: str) -> None:
        if self._node.overrides.harmless:
            self._node.reporter.notice(Notice("WouldStop", f"{cause}; it was left alone", subject))
            return
        text = f"{cause}; it is being stopped, so that the kubelet makes it anew"
        self._node.reporter.notice(Notice("Stopped", text, subject))
        process.send(signal.SIGTERM)
        if not await exit_of(process, STOP_SECONDS):
            process.send(signal.SIGKILL)

    def _is_uncapped(self, pod: Any, container: Any) -> bool:
        """Of a container that is no tenant. One whose record was lost still has its guard."""
        reading, unrecorded = self._terms.of(pod, container).reading, self._node.tenants.unrecorded
        if not reading.fraction and not reading.refusals:
            return False
        sources = [Path(mount.source) for mount in container.mounts]
        return not any(source.is_relative_to(each) for source in sources for each in unrecorded)

    def _tenant_in(self, container: Any) -> Tenant | None:
        """A reply that was lost leaves a tenant on record whose container has none of it."""
        tenant, ours = self._tenants.get(container.id), self._node.settings.state
        # Any mount of ours will do: the release that admitted it may have given it others.
        sources = [each.source for each in container.mounts]
        given = (Path(each) for each in sources if Path(each).parent != ours.reservations)
        if tenant and not any(source.is_relative_to(ours.root) for source in given):
            self._node.tenants.leave(tenant, container.id)
            return None
        if tenant and (ids := tenant.container) and ids.id == container.id:
            tenant.binding.termination_log = termination_log.find(sources, ids.pod_uid, ids.name)
        return tenant

    def _release_predecessors(self, pod_uid: str, name: str) -> None:
        """The kubelet runs one instance of a container at a time, and events do get lost."""
        for tenant in self._node.tenants.of_pod(pod_uid):
            for each in tenant.containers:
                is_same = (each.pod_uid, each.name) == (pod_uid, name)
                if is_same and not self._is_running(tenant, each.id):
                    self._node.tenants.leave(tenant, each.id)

    def _is_running(self, tenant: Tenant, container_id: str) -> bool:
        if member := tenant.binding.members.get(container_id):
            anchor = Handle.reopen(member.anchor) if member.anchor else None
        else:
            anchor = self._lifetimes.anchor_of(tenant)
        return bool(anchor and not anchor.has_exited())


def _ids(pod: Any, container: Any) -> Container:
    return Container(pod.namespace, pod.name, pod.uid, container.name, container.id)


def _subject(pod: Any, container: Any) -> Subject:
    return Subject.of(_ids(pod, container))
