"""What a change to a Pod means for its tenants."""

from dataclasses import replace

from sublet.kube.pods import Pod, PodWatch
from sublet.node.admission import Admission
from sublet.node.node import Node
from sublet.node.tenant import Tenant
from sublet.observe.survey import Survey
from sublet.reporting.reports import Notice
from sublet.reporting.subjects import Container, Subject
from sublet.services.lifetimes import Lifetimes
from sublet.services.mps import Mps
from sublet.system.tasks import spawn
from sublet_statemachine.annotations import LIMIT, read_container, suspicious_keys


class PodChanges:
    def __init__(
        self,
        watch: PodWatch,
        node: Node,
        admission: Admission,
        survey: Survey,
        lifetimes: Lifetimes,
        mps: Mps,
    ) -> None:
        self._pods = watch.pods
        self._node = node
        self._admission = admission
        self._survey = survey
        self._lifetimes = lifetimes
        self._mps = mps
        self._contract = node.settings.contract
        watch.on_change.append(self._changed)
        node.tenants.on_arrival.append(self._arrived)

    def _arrived(self, tenant: Tenant) -> None:
        # NRI's annotations are those of when the Pod began, and its limit may have changed since.
        spawn(self._catch_up(tenant))

    async def _catch_up(self, tenant: Tenant) -> None:
        await self._node.gpus.driver_known.wait()  # no limit can change before that
        if tenant.container and (pod := self._pods.get(tenant.container.pod_uid)):
            self._apply(pod, tenant)

    def _changed(self, before: Pod | None, after: Pod | None) -> None:
        pod = after or before
        assert pod
        if after and (not before or before.annotations != after.annotations):
            self._warn_of_typos(after)
        for tenant in self._node.tenants.of_pod(pod.uid):
            if after and not after.deleting:
                self._apply(after, tenant)
            elif not before or not before.deleting:
                self._deleting(tenant)

    def _warn_of_typos(self, pod: Pod) -> None:
        subject = Subject(
            f"{pod.namespace}/{pod.name}", Container(pod.namespace, pod.name, pod.uid, "", "")
        )
        for warning in suspicious_keys(pod.annotations, pod.containers, self._contract):
            self._node.reporter.notice(Notice("UnknownAnnotation", warning, subject))

    def _apply(self, pod: Pod, tenant: Tenant) -> None:
        if not tenant.container or tenant.id not in self._node.tenants:
            return
        if tenant.grant.priority != pod.priority:
            self._node.tenants.regrant(tenant, replace(tenant.grant, priority=pod.priority))
        self._follow_limit(pod, tenant, tenant.container.name)

    def _follow_limit(self, pod: Pod, tenant: Tenant, name: str) -> None:
        reading = read_container(pod.annotations, name, self._contract)
        if not reading.fraction and (faults := reading.refusals + reading.forgiven):
            text = f"the running container keeps its terms: {' | '.join(faults)}"
            self._node.reporter.notice(Notice("BadAnnotation", text, tenant.subject))
        elif reading.fraction:
            has_limit = self._contract.key(name, LIMIT) in pod.annotations
            wanted = reading.fraction if has_limit else None
            self._admission.change_limits(tenant, wanted, reading.fraction.compute.limit)

    def _deleting(self, tenant: Tenant) -> None:
        """The tenant keeps its cap until its processes are gone, whatever the API server says."""
        tenant.binding.is_deleted = True
        self._node.wake.set()
        if not self._lifetimes.anchor_of(tenant):
            self._lifetimes.search(tenant)
        elif not self._node.overrides.harmless:
            # The kubelet is about to signal it, which is not safe for its neighbours under MPS.
            clients = [each.handle for each in self._survey.processes_of(tenant).values()]
            spawn(self._mps.terminate(tenant, clients))
