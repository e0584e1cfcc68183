"""What a change to a Pod means for its tenants."""

import asyncio
import time
from collections.abc import Mapping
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
from sublet.sources.terms import Terms
from sublet.system import procfs
from sublet.system.tasks import spawn
from sublet_statemachine import annotations as keys
from sublet_statemachine.annotations import read_container, suspicious_keys
from sublet_statemachine.fraction import Mode, RefusedError
from sublet_statemachine.placed import idle_edits

# Before the kubelet's SIGKILL, MPS gets this long to take a tenant's work off the GPU.
LAST_SECONDS = 2


class PodChanges:
    def __init__(
        self,
        watch: PodWatch,
        terms: Terms,
        admission: Admission,
        survey: Survey,
        lifetimes: Lifetimes,
        mps: Mps,
    ) -> None:
        self._pods = watch.pods
        self._terms = terms
        self._node: Node = terms.node
        self._admission = admission
        self._survey = survey
        self._lifetimes = lifetimes
        self._mps = mps
        self._contract = self._node.settings.contract
        watch.on_change.append(self._changed)
        self._node.tenants.on_arrival.append(self._arrived)
        self._node.tenants.on_succession.append(self._arrived)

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
            elif not after:
                self._deleting(tenant, pod, 0)
            elif not before:  # some of its grace period may have passed while we were away
                self._deleting(tenant, pod, min(pod.grace, pod.gone_by - time.time()))
            elif (before.deleting, before.grace) != (True, pod.grace):
                self._deleting(tenant, pod, pod.grace)

    def _warn_of_typos(self, pod: Pod) -> None:
        subject = Subject(
            f"{pod.namespace}/{pod.name}", Container(pod.namespace, pod.name, pod.uid, "", "")
        )
        for warning in suspicious_keys(pod.annotations, pod.containers, self._contract):
            self._node.reporter.notice(Notice("UnknownAnnotation", warning, subject))

    def _apply(self, pod: Pod, tenant: Tenant) -> None:
        container = tenant.container
        if not container or container.pod_uid != pod.uid or tenant.id not in self._node.tenants:
            return
        if tenant.grant.priority != pod.priority:
            self._node.tenants.regrant(tenant, replace(tenant.grant, priority=pod.priority))
        annotations: Mapping[str, str] | None = pod.annotations
        if tenant.grant.resource_claim:
            if not self._node.gpus.driver:
                return  # until `_catch_up`
            try:
                annotations = self._terms.spelt_out(
                    pod.annotations, container.name, tenant.fraction
                )
            except RefusedError as refusal:
                self._keeps_terms(tenant, "BadAnnotation", [str(refusal)])
                return
        if annotations is not None:
            self._follow_limit(annotations, tenant, container.name)
        elif idle := [key for key in keys.POD_KEYS if key in pod.annotations]:
            self._keeps_terms(tenant, "NoEffect", [f"its ResourceClaim decides, not {idle[0]}"])

    def _follow_limit(self, annotations: Mapping[str, str], tenant: Tenant, name: str) -> None:
        reading = read_container(annotations, name, self._contract)
        if not (wanted := reading.fraction):
            faults = [*reading.refusals, *reading.forgiven]
            reason = "BadAnnotation" if faults else "NoEffect"
            self._keeps_terms(tenant, reason, faults or ["a fraction cannot be removed"])
            return
        has_request, has_limit = (
            self._contract.key(name, suffix) in annotations for suffix in (keys.REQUEST, keys.LIMIT)
        )
        self._admission.change_limits(tenant, wanted if has_limit else None, wanted.compute.limit)
        if keys.ON_RECLAIM not in annotations:  # the node's default may have changed
            wanted = replace(wanted, on_reclaim=tenant.fraction.on_reclaim)
        if idle := idle_edits(tenant.fraction, wanted, has_request):
            self._keeps_terms(tenant, "NoEffect", idle)

    def _keeps_terms(self, tenant: Tenant, reason: str, causes: list[str]) -> None:
        text = f"the running container keeps its terms: {' | '.join(causes)}"
        self._node.reporter.notice(Notice(reason, text, tenant.subject))

    def _deleting(self, tenant: Tenant, pod: Pod, grace: float) -> None:
        """The tenant keeps its cap until its processes are gone, whatever the API server says."""
        leaving = {each.id for each in tenant.containers if each.pod_uid == pod.uid}
        if len(leaving) == len(tenant.containers):
            tenant.binding.is_deleted = True
            self._node.wake.set()
            if not self._lifetimes.anchor_of(tenant):
                self._lifetimes.search(tenant)
        if tenant.fraction.mode is Mode.SM_SHARING:
            spawn(self._leave_mps(tenant, leaving, grace - LAST_SECONDS))

    async def _leave_mps(self, tenant: Tenant, containers: set[str], delay: float) -> None:
        """A client that is killed with work in flight is not safe for its neighbours."""
        await asyncio.sleep(delay)
        if tenant.id in self._node.tenants and not self._node.overrides.harmless:
            processes = self._survey.processes_of(tenant).items()
            clients = [
                p.handle for pid, p in processes if containers & {*procfs.container_ids(pid)}
            ]
            await self._mps.terminate(tenant, clients)
