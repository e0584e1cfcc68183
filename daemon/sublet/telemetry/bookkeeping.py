"""Enters what the meters have counted into the day's record."""

import asyncio
import logging
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from sublet.node.node import Node
from sublet.node.tenant import Tenant
from sublet.reporting.days import OpenDay, today
from sublet.system.places import USAGE
from sublet.system.tasks import nap
from sublet.telemetry.metering import NO_NAMESPACE, Meter, Metering
from sublet_statemachine.spending import Account, Occupancy, Spending, workload_of

log = logging.getLogger(__name__)

COLLECT_SECONDS = 5
SAVE_SECONDS = 30  # what a crash can lose of tenants that are still running
REST_SECONDS = 0.5  # between the saves for tenants that have left


class Bookkeeping:
    def __init__(self, node: Node, metering: Metering) -> None:
        self._node = node
        self._metering = metering
        self._day = self._open_today()
        self._names: dict[str, str] = {}  # of workloads, by tenant
        self._requested: Counter[Account] = Counter()  # now, by owner
        self._shares: Counter[str] = Counter()  # now, by GPU
        self._occupied_until = self._saved_at = time.monotonic()
        self._has_news = self._is_urgent = False
        self._wake = asyncio.Event()
        self._writer = ThreadPoolExecutor(1, "bookkeeping")
        node.tenants.on_arrival.append(self._arrive)
        metering.on_departure.append(self._depart)

    async def run(self) -> None:
        while True:
            await nap(self._wake, COLLECT_SECONDS)
            self._collect()
            is_over = self._day.date != today()
            if is_over or self._is_urgent or time.monotonic() - self._saved_at > SAVE_SECONDS:
                await self._write(and_close=is_over)
                await asyncio.sleep(REST_SECONDS)

    async def save(self) -> None:
        self._collect()
        await self._write()

    def _open_today(self) -> OpenDay:
        settings = self._node.settings
        return OpenDay(settings.state.root / USAGE, today(), bool(settings.simulate))

    async def _write(self, and_close: bool = False) -> None:
        save = self._day.prepare_saving() if self._has_news else lambda: None
        self._has_news, self._is_urgent, self._saved_at = False, False, time.monotonic()
        if and_close:
            self._day = self._open_today()
        try:
            await asyncio.shield(asyncio.wrap_future(self._writer.submit(save)))
        except OSError as error:
            self._has_news = True
            log.warning("the figures for `sublet report` are not stored for now: %s", error)

    def _arrive(self, tenant: Tenant) -> None:
        self._count_occupancy()
        self._shares.update(tenant.shares.keys())
        self._requested[_owner_of(tenant)] += _requested_by(tenant)

    def _depart(self, tenant: Tenant, meters: list[Meter]) -> None:
        self._count_occupancy()
        for meter in meters:
            self._enter(meter)
        self._shares -= Counter(tenant.shares.keys())
        self._requested -= Counter({_owner_of(tenant): _requested_by(tenant)})
        self._names.pop(tenant.id, None)
        self._is_urgent = True
        self._wake.set()

    def _collect(self) -> None:
        self._count_occupancy()
        now, held = time.monotonic(), Counter[Account]()
        for meters in self._metering.meters.values():
            for meter in meters.values():
                meter.charge(now)
                self._enter(meter)
                held[_owner_of(meter.tenant)] += meter.demand or 0
        for owner, size in held.items():
            self._day.add(owner, Spending(peak=size or None))

    def _enter(self, meter: Meter) -> None:
        tenant, spent = meter.tenant, meter.take_spent()
        owner, gpu = _owner_of(tenant), self._node.gpus.get(meter.uuid)
        name = self._names.get(tenant.id) or _workload_of(tenant)
        if tenant.binding.anchor:
            self._names[tenant.id] = name
        self._day.add(owner, replace(spent, request=self._requested[owner]))
        account = Account(owner.namespace, owner.user, name, spent.request)
        self._day.add(account, replace(spent, capacity=gpu.spec.capacity if gpu else None))
        self._has_news = True

    def _count_occupancy(self) -> None:
        now, shares, gpus = time.monotonic(), self._shares.total(), len(self._shares)
        seconds, self._occupied_until = now - self._occupied_until, now
        self._day.occupancy.add(Occupancy(shares, gpus, shares * seconds, gpus * seconds))


def _owner_of(tenant: Tenant) -> Account:
    if tenant.container:
        return Account(tenant.container.namespace)
    return Account(NO_NAMESPACE, tenant.subject.user)


def _requested_by(tenant: Tenant) -> int:
    return sum(share.request for share in tenant.shares.values())


def _workload_of(tenant: Tenant) -> str:
    """All runs of one command are one workload, though each is named after its PID."""
    if container := tenant.container:
        return workload_of(container.pod, container.name)
    anchor = tenant.binding.anchor
    return tenant.name.removesuffix(f"-{anchor.pid}") if anchor else tenant.name
