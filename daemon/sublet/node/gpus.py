"""The node's GPUs: who is on each, and what mode it is in."""

import asyncio
import logging
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from sublet.guard.pages import GpuPage
from sublet.node.overrides import Overrides
from sublet.node.tenant import Tenant
from sublet.nvidia.mps_control import sm_sharing_fault
from sublet.nvidia.nvml import Driver
from sublet.reporting.reports import Attributes, Kind, Notice, Reporter, Story
from sublet_statemachine.admission import Standing
from sublet_statemachine.fraction import Mode, RefusedError
from sublet_statemachine.modes import DrainCause, GpuMode, State
from sublet_statemachine.usage import Gpu, Usage

log = logging.getLogger(__name__)


def attributes_of(gpu: Gpu) -> Attributes:
    return {"gpu.uuid": gpu.uuid, "gpu.index": gpu.index}


@dataclass(eq=False)
class ManagedGpu:
    spec: Gpu
    page: GpuPage
    reporter: Reporter
    tenants: dict[str, Tenant] = field(default_factory=dict)
    requested: int = 0  # by those tenants
    compute_requested: int = 0
    drain_causes: set[DrainCause] = field(default_factory=set)
    mode: GpuMode = field(default_factory=GpuMode)
    residue: bool = False  # former tenants may still hold memory
    usage: Usage | None = None  # from the last look; None while the GPU is lost
    changed: set[str] = field(default_factory=set)  # tenants that came, left or changed since

    @property
    def uuid(self) -> str:
        return self.spec.uuid

    @property
    def tenants_mode(self) -> Mode | None:
        return next((tenant.fraction.mode for tenant in self.tenants.values()), None)

    @property
    def standing(self) -> Standing:
        causes, mode = frozenset(self.drain_causes), self.mode
        return Standing(
            self.spec, mode.state, self.requested, causes, mode.last_mode, self.compute_requested
        )

    @property
    def undrained_standing(self) -> Standing:
        """For a Pod that was placed before the operator's drain, and can go nowhere else."""
        if self.drain_causes != {DrainCause.OPERATOR}:
            return self.standing
        empty = State.DRAINING if self.residue else State.IDLE
        state = State(self.tenants_mode or empty)
        return replace(self.standing, state=state, drain_causes=frozenset())

    @property
    def is_emptying(self) -> bool:
        return self.mode.state is State.DRAINING and not self.drain_causes

    def add(self, tenant: Tenant) -> None:
        self.tenants[tenant.id] = tenant
        self.requested += tenant.shares[self.uuid].request
        self.compute_requested += tenant.fraction.compute.request
        self.publish_share(tenant)
        self.follow()

    def publish_share(self, tenant: Tenant) -> None:
        share = tenant.shares[self.uuid]
        limit = min(share.limit, self.spec.capacity)  # no GPU should seem larger than it is
        tenant.binding.pages.set_share(self.uuid, share.request, limit)
        self.changed.add(tenant.id)

    def remove(self, tenant: Tenant) -> None:
        del self.tenants[tenant.id]
        self.requested -= tenant.shares[self.uuid].request
        self.compute_requested -= tenant.fraction.compute.request
        self.changed.add(tenant.id)
        self.residue = True
        self.follow()

    def drain_for(self, cause: DrainCause, applies: bool) -> None:
        if applies != (cause in self.drain_causes):
            self.drain_causes ^= {cause}
            self.follow()

    def follow(self) -> None:
        for change in self.mode.follow(self.tenants_mode, self.residue, self.drain_causes):
            text = f"{self.spec} went from {change.before} to {change.after}: {change.cause}"
            story = Story(Kind.MODE_CHANGE, attributes=attributes_of(self.spec))
            story.attributes |= {"before": change.before, "cause": change.cause}
            self.reporter.finish(story, change.after, text)
            is_fault = change.cause in (DrainCause.GPU_LOST, DrainCause.MPS_FAULT)
            self.reporter.notice(Notice("ModeChanged", text, story=story.id, warning=is_fault))


class Gpus(dict[str, ManagedGpu]):
    """By UUID. One that the driver has lost stays."""

    def __init__(self, pages: Path, overrides: Overrides, reporter: Reporter) -> None:
        self._pages = pages
        self._overrides = overrides
        self._reporter = reporter
        self.driver: Driver | None = None
        self.driver_known = asyncio.Event()
        self.limits_work = False  # the driver has been seen to take a cgroup's limit

    @property
    def sm_sharing_fault(self) -> str | None:
        return sm_sharing_fault(self.driver.version) if self.driver else None

    def learn(self, driver: Driver, tenants: Iterable[Tenant]) -> None:
        self.driver = driver
        for uuid, spec in driver.gpus.items():
            if uuid in self:
                self[uuid].spec = spec
                continue
            try:
                page = GpuPage(self._pages / uuid, spec.headroom)
            except OSError as error:
                log.warning("%s cannot be shared yet: %s", spec, error)
                continue
            self[uuid] = gpu = ManagedGpu(spec, page, self._reporter)
            for tenant in (each for each in tenants if uuid in each.shares):
                gpu.add(tenant)
            gpu.drain_for(DrainCause.OPERATOR, uuid in self._overrides.drained)
        self.driver_known.set()

    def of(self, tenant: Tenant) -> list[ManagedGpu]:
        return [self[uuid] for uuid in tenant.shares if uuid in self]

    def named(self, name: str) -> ManagedGpu:
        for gpu in self.values():
            if name in (gpu.uuid, str(gpu.spec.index)):
                return gpu
        known = ", ".join(f"{gpu.spec.index} ({uuid})" for uuid, gpu in self.items())
        raise RefusedError(f"unknown GPU {name[:64]!r}; this node has {known or 'none'}")

    def standings(self, was_placed: bool = False) -> dict[str, Standing]:
        if not self.driver:
            raise RefusedError("the NVIDIA driver is not ready on this node yet")
        return {
            uuid: gpu.undrained_standing if was_placed else gpu.standing
            for uuid, gpu in self.items()
        }
