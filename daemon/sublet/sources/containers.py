"""What each of the runtime's events means for the node's tenants."""

import asyncio
import signal
from pathlib import Path
from typing import Any

from sublet.guard.own_preloads import PODS_PRELOAD_FILE, PRELOAD_FILE, add_own_preloads
from sublet.node.admission import Admission
from sublet.node.injection import Injection, Mount
from sublet.node.node import Node
from sublet.node.tenant import Tenant
from sublet.nri import messages
from sublet.reporting.reports import Notice
from sublet.reporting.subjects import Container, Subject
from sublet.services.driver_limits import DriverLimits
from sublet.services.lifetimes import Lifetimes
from sublet.services.mps import Mps
from sublet.settings import Engine
from sublet.sources.container_processes import find_process, process_of
from sublet.system import termination_log
from sublet.system.procfs import Handle
from sublet.system.tasks import exit_of, spawn
from sublet_statemachine.annotations import Reading, read_container
from sublet_statemachine.fraction import RefusedError

CDI_KIND = "k8s.device-plugin.nvidia.com/gpu"
STOP_SECONDS = 2
MPS_SECONDS = 0.5
# Older runtimes announce nothing that happens while they synchronize a plugin.
UNANNOUNCED_SECONDS = 2
_CREATED, _STOPPED = 1, 4
_UNCAPPED = "this container was created while sublet was away, so nothing caps its GPU memory"


class Containers:
    def __init__(
        self, node: Node, admission: Admission, lifetimes: Lifetimes, limits: DriverLimits, mps: Mps
    ) -> None:
        self._admission = admission
        self._node = node
        self._lifetimes = lifetimes
        self._limits = limits
        self._mps = mps
        self._tenants: dict[str, Tenant] = {}  # by container ID
        self._unstarted: set[str] = set()  # in the last snapshot, and not heard of since
        node.tenants.on_arrival.append(self._remember)
        node.tenants.on_departure.append(self._forget)

    def _remember(self, tenant: Tenant) -> None:
        if tenant.container:
            self._tenants[tenant.container.id] = tenant

    def _forget(self, tenant: Tenant) -> None:
        if tenant.container:
            self._tenants.pop(tenant.container.id, None)

    def create(self, pod: Any, container: Any) -> Any:
        reading, subject = self._read(pod, container), _subject(pod, container)
        for fault in reading.forgiven:
            self._node.reporter.notice(Notice("BadAnnotation", f"passed over: {fault}", subject))
        try:
            if reading.refusals:
                raise RefusedError(" | ".join(reading.refusals))
            if not reading.fraction:
                return messages.CreateReply()
            self._release_predecessors(pod.uid, container.name)
            tenant, given, _ = self._admission.admit(subject, reading.fraction, priority=None)
            _keep_pods_preload_file(container, given)
            return self._adjustment(tenant, given)
        except RefusedError as refusal:
            self._admission.refuse(subject, refusal)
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
                self._lifetimes.anchor(tenant, process)
                await self._add_own_preloads(tenant, container, process)
                if tenant.grant.engine is Engine.NATIVE:
                    await self._require_mps()
                await self._limits.apply(tenant, process.pid)
            elif tenant.grant.engine is Engine.NATIVE:
                raise RefusedError("the runtime did not say which process the container has")
        except RefusedError as refusal:
            self._admission.refuse(_subject(pod, container), refusal)
            if process:  # CRI-O only logs the error; containerd should get to report it first
                asyncio.get_running_loop().call_later(0.2, process.send, signal.SIGKILL)
            raise

    async def _add_own_preloads(self, tenant: Tenant, container: Any, process: Handle) -> None:
        ours = tenant.binding.folder / "preload"
        try:
            if any(Path(mount.source) == ours for mount in container.mounts):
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
            self._node.tenants.release(tenant)

    def synchronize(self, snapshot: Any) -> None:
        """Events are never replayed, so all that happened while we were away shows only here."""
        pods = {pod.id: pod for pod in snapshot.pods}
        present = {each.id: each for each in snapshot.containers if each.state != _STOPPED}
        for container_id, tenant in list(self._tenants.items()):
            # Some runtimes leave running containers out, so the processes have the last word.
            if container_id not in present and not self._lifetimes.anchor_of(tenant):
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
            self._lifetimes.anchor(tenant, process)
            await self._add_own_preloads(tenant, container, process)
            if (
                tenant.binding.cgroup
            ):  # we may have been killed between noting a limit and setting it
                self._limits.follow(tenant)
            else:
                await self._limit_late(tenant, process)
        except RefusedError as refusal:
            await self._stop(_subject(pod, container), process, str(refusal))

    async def _limit_late(self, tenant: Tenant, process: Handle) -> None:
        if tenant.grant.engine is Engine.NATIVE:
            raise RefusedError("this container started while sublet was away, with no driver limit")
        await self._node.gpus.driver_known.wait()
        try:
            if tenant.id in self._node.tenants:
                await self._limits.apply(tenant, process.pid)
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

    def _read(self, pod: Any, container: Any) -> Reading:
        return read_container(pod.annotations, container.name, self._node.settings.contract)

    def _is_uncapped(self, pod: Any, container: Any) -> bool:
        """Of a container that is no tenant. One whose record was lost still has its guard."""
        reading, unrecorded = self._read(pod, container), self._node.tenants.unrecorded
        if not reading.fraction and not reading.refusals:
            return False
        sources = [Path(mount.source) for mount in container.mounts]
        return not any(source.is_relative_to(each) for source in sources for each in unrecorded)

    def _tenant_in(self, container: Any) -> Tenant | None:
        """A reply that was lost leaves a tenant on record whose container has none of it."""
        tenant, ours = self._tenants.get(container.id), self._node.settings.state.root
        # Any mount of ours will do: the release that admitted it may have given it others.
        sources = [each.source for each in container.mounts]
        if tenant and not any(Path(source).is_relative_to(ours) for source in sources):
            self._node.tenants.release(tenant)
            return None
        if tenant and (ids := tenant.container):
            tenant.binding.termination_log = termination_log.find(sources, ids.pod_uid, ids.name)
        return tenant

    def _release_predecessors(self, pod_uid: str, name: str) -> None:
        """The kubelet runs one instance of a container at a time, and events do get lost."""
        for tenant in self._node.tenants.of_pod(pod_uid):
            if tenant.container and tenant.container.name == name:
                anchor = self._lifetimes.anchor_of(tenant)
                if not anchor or anchor.has_exited():
                    self._node.tenants.release(tenant)

    def _adjustment(self, tenant: Tenant, given: Injection) -> Any:
        reply = messages.CreateReply()
        for key, value in given.environment.items():
            reply.adjust.env.add(key=f"-{key}")  # takes it over from an earlier plugin
            reply.adjust.env.add(key=key, value=value)
        for mount in given.mounts:
            options = ["bind", "nosuid", "nodev", "rw" if mount.writable else "ro"]
            source, destination = str(mount.source), str(mount.destination)
            reply.adjust.mounts.add(
                type="bind", source=source, destination=destination, options=options
            )
        for device in tenant.fraction.devices if self._node.settings.inject_cdi_device else ():
            reply.adjust.cdi_devices.add(name=device if "=" in device else f"{CDI_KIND}={device}")
        return reply


def _keep_pods_preload_file(container: Any, given: Injection) -> None:
    """The runtime puts our mount in the place of the Pod's, which therefore moves aside."""
    if any(mount.destination == PRELOAD_FILE for mount in given.mounts):
        theirs = [each for each in container.mounts if Path(each.destination) == PRELOAD_FILE]
        given.mounts.extend(Mount(Path(each.source), PODS_PRELOAD_FILE) for each in theirs[-1:])


def _subject(pod: Any, container: Any) -> Subject:
    return Subject.of(Container(pod.namespace, pod.name, pod.uid, container.name, container.id))
