"""What tenants have used over time: each one's peak, and byte-seconds by namespace."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from sublet.card import Card
from sublet.telemetry.points import Instrument, Point
from sublet.tenant import Subject, Tenant
from sublet_statemachine.ledger import FRESH_SECONDS

NO_NAMESPACE = "(exec)"
# An account outlives its last tenant for long enough to be scraped, and no longer.
LINGER_SECONDS = 900
MOST_LINGERING = 256

RESERVED = Instrument("sublet.namespace.reserved_byte_seconds", "", "Requests, over time")
USED = Instrument("sublet.namespace.used_byte_seconds", "", "Memory held, over time")
BORROWED = Instrument("sublet.namespace.borrowed_byte_seconds", "", "Memory borrowed, over time")


@dataclass
class Account:
    opened: float = field(default_factory=time.time)
    tenants: int = 0
    reserved: float = 0
    used: float = 0
    borrowed: float = 0


@dataclass
class Meter:
    """One tenant on one GPU."""

    account: Account
    request: int
    reserved_until: float
    started: float = field(default_factory=time.time)
    measured_at: float = float("-inf")
    used: int = 0
    borrowed: int = 0
    peak: int | None = None
    refusals: int = 0

    def charge_request(self, now: float) -> None:
        self.account.reserved += self.request * (now - self.reserved_until)
        self.reserved_until = now

    def charge_use(self, now: float) -> None:
        """A figure counts until the next one, but not once it has gone stale."""
        seconds = min(now - self.measured_at, FRESH_SECONDS)
        self.account.used += self.used * seconds
        self.account.borrowed += self.borrowed * seconds
        self.measured_at = now


class Usage:
    def __init__(self) -> None:
        self.meters: dict[Tenant, dict[str, Meter]] = {}
        self._accounts: dict[str, Account] = {}
        self._empty_since: dict[str, float] = {}  # oldest first

    def arrive(self, tenant: Tenant) -> None:
        account = self._accounts.setdefault(_namespace(tenant), Account())
        account.tenants += 1
        self._empty_since.pop(_namespace(tenant), None)
        self.meters[tenant] = {
            uuid: Meter(account, share.request, time.monotonic())
            for uuid, share in tenant.shares.items()
        }

    def measure(self, card: Card) -> None:
        if not card.ledger:
            return
        for holding in card.ledger.holdings:
            meter = self.meters[card.tenants[holding.tenant]][card.gpu.uuid]
            meter.charge_use(card.ledger.measured_at)
            meter.used, meter.borrowed = holding.used, holding.borrowed
            meter.peak = max(meter.peak or 0, meter.used)

    def count_refusal(self, subject: Subject, uuid: str) -> None:
        for tenant, meters in self.meters.items():
            if tenant.subject is subject:
                meters[uuid].refusals += 1

    def depart(self, tenant: Tenant) -> None:
        if tenant not in self.meters:  # its admission failed half way
            return
        now, namespace = time.monotonic(), _namespace(tenant)
        for meter in self.meters.pop(tenant).values():
            meter.charge_request(now)
            meter.charge_use(now)
        self._accounts[namespace].tenants -= 1
        if not self._accounts[namespace].tenants:
            self._empty_since[namespace] = now
            self._close_old_accounts(now)

    def points(self) -> Iterator[Point]:
        now = time.monotonic()
        self._close_old_accounts(now)
        for meters in self.meters.values():
            for meter in meters.values():
                meter.charge_request(now)
        for namespace, account in self._accounts.items():
            labels = {"namespace": namespace}
            yield Point(RESERVED, labels, account.reserved, account.opened)
            yield Point(USED, labels, account.used, account.opened)
            yield Point(BORROWED, labels, account.borrowed, account.opened)

    def _close_old_accounts(self, now: float) -> None:
        for namespace, since in list(self._empty_since.items()):
            if now - since < LINGER_SECONDS and len(self._empty_since) <= MOST_LINGERING:
                return
            del self._empty_since[namespace], self._accounts[namespace]


def _namespace(tenant: Tenant) -> str:
    return tenant.container.namespace if tenant.container else NO_NAMESPACE
