"""What a change to a Pod means for its tenants."""

import logging

from sublet.kube.pods import Pod, PodWatch
from sublet.lifetimes import Lifetimes
from sublet.mps.supervisor import Mps
from sublet.node import Node
from sublet.reports import Notice
from sublet.survey import Survey
from sublet.tasks import spawn
from sublet.tenant import Container, Subject, Tenant
from sublet_statemachine.annotations import LIMIT, read_container, suspicious_keys

log = logging.getLogger(__name__)


class PodChanges:
    def __init__(
        self, watch: PodWatch, node: Node, survey: Survey, lifetimes: Lifetimes, mps: Mps
    ) -> None:
        self._pods = watch.pods
        self._node = node
        self._survey = survey
        self._lifetimes = lifetimes
        self._mps = mps
        self._contract = node.settings.contract
        watch.on_change.append(self._changed)
        node.on_arrival.append(self._arrived)

    def _arrived(self, tenant: Tenant) -> None:
        # NRI's annotations are those of when the Pod began, and its limit may have changed since.
        spawn(self._catch_up(tenant))

    async def _catch_up(self, tenant: Tenant) -> None:
        await self._node.driver_known.wait()  # no limit can change before that
        if tenant.container and (pod := self._pods.get(tenant.container.pod_uid)):
            self._apply(pod, tenant)

    def _changed(self, before: Pod | None, after: Pod | None) -> None:
        pod = after or before
        assert pod
        if after and (not before or before.annotations != after.annotations):
            self._warn_of_typos(after)
        for tenant in list(self._node.tenants.values()):
            if not tenant.container or tenant.container.pod_uid != pod.uid:
                continue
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
        try:
            if tenant.priority != pod.priority:
                tenant.priority = pod.priority
                self._node.save(tenant)
            self._follow_limit(pod, tenant, tenant.container.name)
        except OSError as error:
            log.warning("the change to %s was not stored: %s", tenant.name, error)

    def _follow_limit(self, pod: Pod, tenant: Tenant, name: str) -> None:
        reading = read_container(pod.annotations, name, self._contract)
        if not reading.fraction and (faults := reading.refusals + reading.forgiven):
            text = f"the running container keeps its terms: {' | '.join(faults)}"
            self._node.reporter.notice(Notice("BadAnnotation", text, tenant.subject))
        elif reading.fraction:
            has_limit = self._contract.key(name, LIMIT) in pod.annotations
            self._node.change_limit(tenant, reading.fraction if has_limit else None)

    def _deleting(self, tenant: Tenant) -> None:
        """The tenant keeps its cap until its processes are gone, whatever the API server says."""
        for listener in self._node.on_deletion:
            listener(tenant)
        if not self._lifetimes.anchor_of(tenant):
            self._lifetimes.search(tenant)
        elif not self._node.orders.harmless:
            # The kubelet is about to signal it, which is not safe for its neighbours under MPS.
            clients = [member.handle for member in self._survey.members_of(tenant)]
            spawn(self._mps.terminate(tenant, clients))
