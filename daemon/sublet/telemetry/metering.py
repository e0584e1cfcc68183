"""What tenants have used over time: each one's peak, and byte-seconds and GPU time by namespace."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from sublet.node.gpus import ManagedGpu
from sublet.node.node import Node
from sublet.node.tenant import Tenant
from sublet.observe.survey import Survey
from sublet.reporting.reports import announce
from sublet.telemetry.points import Instrument, Point
from sublet_statemachine.spending import Spending
from sublet_statemachine.time_use import TimeUse
from sublet_statemachine.usage import FRESH_SECONDS, Holding

NO_NAMESPACE = "(exec)"
# A namespace's totals outlive its last tenant for long enough to be scraped, and no longer.
LINGER_SECONDS = 900
MOST_LINGERING = 256

RESERVED = Instrument("sublet.namespace.reserved_byte_seconds", "", "Requests, over time")
USED = Instrument("sublet.namespace.used_byte_seconds", "", "Memory held, over time")
BORROWED = Instrument("sublet.namespace.borrowed_byte_seconds", "", "Memory borrowed, over time")
TIME_RESERVED = Instrument("sublet.namespace.compute_reserved", "s", "Compute requests, over time")
TIME_USED = Instrument("sublet.namespace.compute_used", "s", "GPU time, where tenants take turns")
TIME_HELD = Instrument("sublet.namespace.compute_held", "s", "Time that work waited at the gate")


@dataclass
class Totals:
    opened: float = field(default_factory=time.time)
    tenants: int = 0
    reserved: float = 0
    used: float = 0
    borrowed: float = 0
    time_reserved: float = 0
    time_used: float = 0
    time_held: float = 0


@dataclass
class Clock:
    """Runs while a GPU's figures are fresh: each counts until the next, or until it is stale."""

    elapsed: float = 0
    measured_at: float = float("-inf")

    def at(self, now: float) -> float:
        return self.elapsed + min(now - self.measured_at, FRESH_SECONDS)


@dataclass
class Meter:
    """One tenant on one GPU."""

    totals: Totals
    tenant: Tenant
    uuid: str
    clock: Clock
    reserved_until: float
    started: float = field(default_factory=time.time)
    used_until: float = 0  # by its GPU's clock
    holding: Holding | None = None
    peak: int | None = None
    refusals: int = 0
    charged_time: TimeUse = field(default_factory=TimeUse)
    spent: Spending = field(default_factory=Spending)  # since it was last taken

    @property
    def demand(self) -> int | None:
        """What it would hold if it never had to give way."""
        if not (holding := self.holding):
            return None
        return min(holding.used + holding.parked, max(holding.used, holding.limit))

    def hold(self, holding: Holding) -> None:
        self.holding, self.peak = holding, max(self.peak or 0, holding.used)
        self.spent.peak = max(self.spent.peak or 0, self.demand or 0)

    def take_spent(self) -> Spending:
        spent, self.spent = self.spent, Spending(peak=self.demand)
        spent.request = self.tenant.shares[self.uuid].request
        return spent

    def charge(self, now: float) -> None:
        seconds, self.reserved_until = now - self.reserved_until, now
        reserved = self.tenant.shares[self.uuid].request * seconds
        time_reserved = self.tenant.fraction.compute.request / 100 * seconds
        self.totals.reserved += reserved
        self.totals.time_reserved += time_reserved
        self.spent.seconds += seconds
        self.spent.guaranteed += reserved
        self.spent.compute_guaranteed += time_reserved
        self.charge_use(now)
        if use := self.tenant.binding.time.get(self.uuid):
            time_used = use.used_seconds - self.charged_time.used_seconds
            self.totals.time_used += time_used
            self.spent.compute_used = (self.spent.compute_used or 0) + time_used
            self.totals.time_held += use.held_seconds - self.charged_time.held_seconds
            self.charged_time = use

    def charge_use(self, now: float) -> None:
        seconds = max(0, self.clock.at(now) - self.used_until)
        if self.holding:
            self.totals.used += self.holding.used * seconds
            self.totals.borrowed += self.holding.borrowed * seconds
            self.spent.used += self.holding.used * seconds
            self.spent.borrowed += self.holding.borrowed * seconds
            self.spent.idle += max(0, self.holding.request - self.holding.used) * seconds
        self.used_until += seconds


class Metering:
    def __init__(self) -> None:
        self.meters: dict[str, dict[str, Meter]] = {}
        self._clocks: defaultdict[str, Clock] = defaultdict(Clock)
        self._totals: dict[str, Totals] = {}
        self._empty_since: dict[str, float] = {}  # oldest first
        self.on_departure: list[Callable[[Tenant, list[Meter]], None]] = []

    def follow(self, node: Node, survey: Survey) -> None:
        node.tenants.on_arrival.append(self.arrive)
        node.tenants.on_departure.append(self.depart)
        survey.on_reading.append(self.measure)
        node.reporter.on_refused_allocation.append(self.count_refusal)

    def peak(self, tenant: str, uuid: str) -> int | None:
        return self.meters[tenant][uuid].peak

    def arrive(self, tenant: Tenant) -> None:
        totals = self._totals.setdefault(_namespace(tenant), Totals())
        totals.tenants += 1
        self._empty_since.pop(_namespace(tenant), None)
        self.meters[tenant.id] = {
            uuid: Meter(totals, tenant, uuid, self._clocks[uuid], time.monotonic())
            for uuid in tenant.shares
        }

    def measure(self, gpu: ManagedGpu) -> None:
        if not gpu.usage:
            return
        clock, now = self._clocks[gpu.uuid], gpu.usage.measured_at
        clock.elapsed, clock.measured_at = clock.at(now), now
        for tenant, holding in gpu.usage.holdings.items():
            if (meter := self.meters[tenant][gpu.uuid]).holding is not holding:
                meter.charge_use(now)
                meter.hold(holding)

    def count_refusal(self, tenant: str, uuid: str) -> None:
        self.meters[tenant][uuid].refusals += 1
        self.meters[tenant][uuid].spent.refusals += 1

    def depart(self, tenant: Tenant) -> None:
        now, namespace = time.monotonic(), _namespace(tenant)
        meters = list(self.meters.pop(tenant.id).values())
        for meter in meters:
            meter.charge(now)
        announce(self.on_departure, tenant, meters)
        self._totals[namespace].tenants -= 1
        if not self._totals[namespace].tenants:
            self._empty_since[namespace] = now
            self._drop_old_totals(now)

    def points(self) -> Iterator[Point]:
        now = time.monotonic()
        self._drop_old_totals(now)
        for meters in self.meters.values():
            for meter in meters.values():
                meter.charge(now)
        for namespace, totals in self._totals.items():
            labels = {"namespace": namespace}
            yield Point(RESERVED, labels, totals.reserved, totals.opened)
            yield Point(USED, labels, totals.used, totals.opened)
            yield Point(BORROWED, labels, totals.borrowed, totals.opened)
            yield Point(TIME_RESERVED, labels, totals.time_reserved, totals.opened)
            yield Point(TIME_USED, labels, totals.time_used, totals.opened)
            yield Point(TIME_HELD, labels, totals.time_held, totals.opened)

    def _drop_old_totals(self, now: float) -> None:
        for namespace, since in list(self._empty_since.items()):
            if now - since < LINGER_SECONDS and len(self._empty_since) <= MOST_LINGERING:
                return
            del self._empty_since[namespace], self._totals[namespace]


def _namespace(tenant: Tenant) -> str:
    return tenant.container.namespace if tenant.container else NO_NAMESPACE
