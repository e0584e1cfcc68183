"""What tenants have used over time: each one's peak, and byte-seconds by namespace."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from sublet.node.gpus import ManagedGpu
from sublet.node.tenant import Tenant
from sublet.telemetry.points import Instrument, Point
from sublet_statemachine.usage import FRESH_SECONDS, Holding

NO_NAMESPACE = "(exec)"
# A namespace's totals outlive its last tenant for long enough to be scraped, and no longer.
LINGER_SECONDS = 900
MOST_LINGERING = 256

RESERVED = Instrument("sublet.namespace.reserved_byte_seconds", "", "Requests, over time")
USED = Instrument("sublet.namespace.used_byte_seconds", "", "Memory held, over time")
BORROWED = Instrument("sublet.namespace.borrowed_byte_seconds", "", "Memory borrowed, over time")


@dataclass
class Totals:
    opened: float = field(default_factory=time.time)
    tenants: int = 0
    reserved: float = 0
    used: float = 0
    borrowed: float = 0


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
    request: int
    clock: Clock
    reserved_until: float
    started: float = field(default_factory=time.time)
    used_until: float = 0  # by its GPU's clock
    holding: Holding | None = None
    peak: int | None = None
    refusals: int = 0

    def charge_request(self, now: float) -> None:
        self.totals.reserved += self.request * (now - self.reserved_until)
        self.reserved_until = now

    def charge_use(self, now: float) -> None:
        seconds = max(0, self.clock.at(now) - self.used_until)
        if self.holding:
            self.totals.used += self.holding.used * seconds
            self.totals.borrowed += self.holding.borrowed * seconds
        self.used_until += seconds


class Metering:
    def __init__(self) -> None:
        self.meters: dict[str, dict[str, Meter]] = {}
        self._clocks: defaultdict[str, Clock] = defaultdict(Clock)
        self._totals: dict[str, Totals] = {}
        self._empty_since: dict[str, float] = {}  # oldest first

    def arrive(self, tenant: Tenant) -> None:
        totals = self._totals.setdefault(_namespace(tenant), Totals())
        totals.tenants += 1
        self._empty_since.pop(_namespace(tenant), None)
        self.meters[tenant.id] = {
            uuid: Meter(totals, share.request, self._clocks[uuid], time.monotonic())
            for uuid, share in tenant.shares.items()
        }

    def measure(self, gpu: ManagedGpu) -> None:
        if not gpu.usage:
            return
        clock, now = self._clocks[gpu.uuid], gpu.usage.measured_at
        clock.elapsed, clock.measured_at = clock.at(now), now
        for tenant, holding in gpu.usage.holdings.items():
            if (meter := self.meters[tenant][gpu.uuid]).holding is not holding:
                meter.charge_use(now)
                meter.holding, meter.peak = holding, max(meter.peak or 0, holding.used)

    def count_refusal(self, tenant: str, uuid: str) -> None:
        self.meters[tenant][uuid].refusals += 1

    def depart(self, tenant: Tenant) -> None:
        now, namespace = time.monotonic(), _namespace(tenant)
        for meter in self.meters.pop(tenant.id).values():
            meter.charge_request(now)
            meter.charge_use(now)
        self._totals[namespace].tenants -= 1
        if not self._totals[namespace].tenants:
            self._empty_since[namespace] = now
            self._drop_old_totals(now)

    def points(self) -> Iterator[Point]:
        now = time.monotonic()
        self._drop_old_totals(now)
        for meters in self.meters.values():
            for meter in meters.values():
                meter.charge_request(now)
                meter.charge_use(now)
        for namespace, totals in self._totals.items():
            labels = {"namespace": namespace}
            yield Point(RESERVED, labels, totals.reserved, totals.opened)
            yield Point(USED, labels, totals.used, totals.opened)
            yield Point(BORROWED, labels, totals.borrowed, totals.opened)

    def _drop_old_totals(self, now: float) -> None:
        for namespace, since in list(self._empty_since.items()):
            if now - since < LINGER_SECONDS and len(self._empty_since) <= MOST_LINGERING:
                return
            del self._empty_since[namespace], self._totals[namespace]


def _namespace(tenant: Tenant) -> str:
    return tenant.container.namespace if tenant.container else NO_NAMESPACE
