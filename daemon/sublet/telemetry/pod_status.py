"""Keeps each Pod's conditions near the truth, at a rate that the API server can bear."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from sublet.kube.api import STRATEGIC_MERGE, Api, ApiError, Json, timestamp
from sublet.node.node import Node
from sublet.node.tenant import Tenant
from sublet.reporting.pod_shares import BORROWING, ON_GPU, PARKED, PodShare
from sublet.reporting.reports import Notice
from sublet.system.tasks import RateLimit
from sublet_statemachine.sizes import MIB, format_size
from sublet_statemachine.victims import rank

log = logging.getLogger(__name__)

LOOK_SECONDS = 1
REST_SECONDS = 10  # between two writes for one Pod, unless it is parked or comes back
FORBIDDEN_SECONDS = 60
WRITES_PER_SECOND, WRITE_BURST = 5, 20
LONGEST_MESSAGE = 8192
SMALLEST_CHANGE = 64 * MIB

type PodKey = tuple[str, str, str]  # namespace, name and UID


@dataclass
class PodState:
    shares: list[PodShare] = field(default_factory=list)
    parked: list[str] = field(default_factory=list)  # what, and why
    is_suspended: bool = False

    def conditions(self) -> dict[str, tuple[bool, str, str]]:
        is_borrowing = any(each.borrowed for each in self.shares)
        standing = "Borrowing" if is_borrowing else "WithinRequest"
        if any(each.place == 1 for each in self.shares):
            standing = "NextToGiveWay"
        where = "Suspended" if self.is_suspended else "Spilled" if self.parked else "NothingParked"
        return {
            BORROWING: (is_borrowing, standing, "\n".join(map(str, self.shares))),
            PARKED: (bool(self.parked), where, "\n".join(self.parked)),
            ON_GPU: (not self.parked, where, ""),
        }

    def is_parked_as(self, other: "PodState") -> bool:
        return (bool(self.parked), self.is_suspended) == (bool(other.parked), other.is_suspended)

    def resembles(self, other: "PodState") -> bool:
        same_count = len(self.shares) == len(other.shares)
        return same_count and all(map(_resemble, self.shares, other.shares))


def _resemble(new: PodShare, old: PodShare) -> bool:
    def are_near(a: int | None, b: int | None, step: int) -> bool:
        return abs(a - b) < max(step, b // 20) if a and b else a == b

    sizes = ("used", "borrowed", "parked", "peak")
    return (
        all(are_near(getattr(new, size), getattr(old, size), SMALLEST_CHANGE) for size in sizes)
        and are_near(new.compute_used, old.compute_used, 10)
        and new == replace(old, **{each: getattr(new, each) for each in (*sizes, "compute_used")})
    )


class PodStatus:
    def __init__(self, node: Node, api: Api, peak: Callable[[str, str], int | None]) -> None:
        self._node = node
        self._api = api
        self._peak = peak
        self._written: dict[PodKey, PodState] = {}
        self._written_at: dict[PodKey, float] = {}
        self._why_parked: dict[str, str] = {}  # by the tenant's name
        self._has_warned = False
        node.reporter.on_notice.append(self._hear)
        node.tenants.on_departure.append(self._forget)

    def _hear(self, notice: Notice) -> None:
        if notice.reason in ("Spilled", "Suspended") and notice.subject:
            self._why_parked[notice.subject.name] = notice.message

    def _forget(self, tenant: Tenant) -> None:
        self._why_parked.pop(tenant.name, None)

    async def run(self) -> None:
        rate = RateLimit(WRITES_PER_SECOND, WRITE_BURST)
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            try:
                for pod, state in self._due(time.monotonic())[:WRITE_BURST]:
                    await rate.wait()
                    await self._write(pod, state)
            except ApiError as error:
                if error.status == 403 and not self._has_warned:
                    log.warning("Pods get no conditions about their shares: %s", error)
                    self._has_warned = True
                await asyncio.sleep(FORBIDDEN_SECONDS if error.status == 403 else LOOK_SECONDS)

    def _due(self, now: float) -> list[tuple[PodKey, PodState]]:
        """First what a readiness gate waits for, and then what was written longest ago."""
        states, pressing, others = self._states(), [], []
        for pod in states.keys() | self._written.keys():
            state, written = states.get(pod, PodState()), self._written.get(pod)
            if not written or not state.shares or not state.is_parked_as(written):
                pressing.append((pod, state))
            elif now - self._written_at[pod] >= REST_SECONDS and not state.resembles(written):
                others.append((pod, state))
        return pressing + sorted(others, key=lambda each: self._written_at[each[0]])

    def _states(self) -> dict[PodKey, PodState]:
        states: defaultdict[PodKey, PodState] = defaultdict(PodState)
        for tenant, share in self._shares():
            for container in tenant.containers:
                state = states[container.namespace, container.pod, container.pod_uid]
                state.shares.append(replace(share, container=container.name))
                if share.parked:
                    state.is_suspended |= bool(tenant.binding.suspended)
                    why = self._why_parked.get(tenant.name, "another tenant needed its request")
                    state.parked.append(
                        f"{container.name} has {format_size(share.parked)} of GPU {share.gpu} in "
                        f"host memory: {why}"
                    )
        return states

    def _shares(self) -> Iterator[tuple[Tenant, PodShare]]:
        for uuid, gpu in self._node.gpus.items():
            holdings = gpu.usage.holdings if gpu.usage else {}
            places = {each.tenant: n for n, each in enumerate(rank(holdings.values()), 1)}
            for tenant in gpu.tenants.values():
                holding, compute = holdings.get(tenant.id), tenant.fraction.compute
                use = tenant.binding.time.get(uuid)
                share = PodShare(
                    container="",
                    gpu=gpu.spec.index,
                    capacity=gpu.spec.capacity,
                    request=tenant.shares[uuid].request,
                    limit=tenant.shares[uuid].limit,
                    used=holding.used if holding else None,
                    borrowed=holding.borrowed if holding else None,
                    parked=holding.parked if holding else None,
                    peak=self._peak(tenant.id, uuid),
                    place=places.get(tenant.id),
                    compute_request=compute.request or None,
                    compute_limit=compute.limit if compute.limit < 100 else None,
                    compute_used=round(use.used_percent) if use and use.is_counting else None,
                )
                yield tenant, share

    async def _write(self, pod: PodKey, state: PodState) -> None:
        before = self._written[pod].conditions() if pod in self._written else {}
        conditions: list[Json] = []
        for kind, (holds, reason, message) in state.conditions().items():
            words = {"status": str(holds), "reason": reason, "message": message[:LONGEST_MESSAGE]}
            conditions.append({"type": kind, **words, "lastProbeTime": timestamp()})
            if kind not in before or before[kind][0] != holds:
                conditions[-1]["lastTransitionTime"] = timestamp()
        namespace, name, uid = pod
        patch = {"metadata": {"uid": uid}, "status": {"conditions": conditions}}
        path = f"/api/v1/namespaces/{namespace}/pods/{name}/status"
        try:
            await self._api.request("PATCH", path, patch, STRATEGIC_MERGE)
        except ApiError as error:
            if error.may_pass or error.status == 403:
                raise
            log.debug("Pod %s is gone, or has been replaced: %s", name, error)
        self._written[pod], self._written_at[pod] = state, time.monotonic()
        if not state.shares:
            del self._written[pod], self._written_at[pod]
