"""The tenants of one GPU on which turns are taken: their seats, beacons and timesheets."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import IO

from sublet.guard.beacons import Beacon
from sublet.node.gpus import ManagedGpu
from sublet.node.tenant import Tenant
from sublet.system.procfs import Handle
from sublet_statemachine.fraction import Compute
from sublet_statemachine.time_use import (
    TimeRecord,
    Timesheet,
    TimeUse,
    debts_in,
    shared_parts,
    time_used,
)
from sublet_statemachine.turns import Turn

MOST_BEACONS = 16  # of one tenant; its other processes go by those
LEASE_SECONDS = 0.7
SEATS = 0xFFFE


class Seating:
    def __init__(self, gpu: ManagedGpu, now: float) -> None:
        self.gpu = gpu
        self._seats: dict[str, int] = {}
        self._taken: set[int] = set()
        self._order: list[str] = []
        # A seat is not given again soon, since guards may still hold a former tenant's beacons.
        self._new_seats = (number % SEATS + 1 for number in count(int(now * 10)))
        self._beacons: dict[str, dict[int, Beacon]] = {}  # by tenant and PID
        self._sheets: dict[str, Timesheet] = {}
        self._records: dict[str, TimeRecord] = {}
        self._read_at = now
        for tenant in gpu.tenants.values():
            self.seat(tenant)

    def seat(self, tenant: Tenant) -> None:
        """One that an earlier daemon seated keeps its seat."""
        uuid, pages = self.gpu.uuid, tenant.binding.pages
        if tenant.id not in self._seats:
            seat = pages.seat(uuid)
            while not seat or seat in self._taken:
                seat = next(self._new_seats)
            self._seats[tenant.id] = seat
            self._taken.add(seat)
            self._sheets[tenant.id] = pages.timesheet(uuid)
            self._records[tenant.id] = TimeRecord(tenant.binding.time.setdefault(uuid, TimeUse()))
        pages.set_time_share(uuid, self._seats[tenant.id], tenant.fraction.compute)

    def unseat(self, tenant: Tenant) -> None:
        self._taken.remove(self._seats.pop(tenant.id))
        del self._sheets[tenant.id], self._records[tenant.id]
        for pid in list(self._beacons.get(tenant.id, ())):
            self._drop_beacon(tenant.id, pid)
        self._beacons.pop(tenant.id, None)

    def dissolve(self) -> None:
        self.gpu.page.publish_turns([], {}, 0)
        for tenant in self.gpu.tenants.values():
            if tenant.id in self._seats:
                self.unseat(tenant)
                tenant.binding.pages.set_time_share(self.gpu.uuid, 0, Compute())
                use = tenant.binding.time[self.gpu.uuid]
                tenant.binding.time[self.gpu.uuid] = replace(use, is_counting=False)

    def publish(self, turns: Sequence[Turn], now: float) -> None:
        self.gpu.page.publish_turns(turns, self._seats, now + LEASE_SECONDS)
        self._order = [turn.tenant for turn in turns]

    @property
    def beacons(self) -> list[Beacon]:
        return [beacon for own in self._beacons.values() for beacon in own.values()]

    def add_beacon(self, tenant: Tenant, process: Handle, file: IO[bytes]) -> bool:
        """Returns whether the file is kept."""
        if tenant.id not in self._seats:
            return False
        own = self._beacons.setdefault(tenant.id, {})
        for pid, other in list(own.items()):
            if pid == process.pid or other.process.has_exited():
                self._drop_beacon(tenant.id, pid)
        if len(own) < MOST_BEACONS:
            own[process.pid] = Beacon(self._seats[tenant.id], process, file)
            self.gpu.page.renew_beacons()
        return process.pid in own

    def _drop_beacon(self, tenant: str, pid: int) -> None:
        self._beacons[tenant].pop(pid).file.close()
        self.gpu.page.renew_beacons()

    def read_timesheets(self, now: float) -> Mapping[tuple[str, str], float]:
        """Brings each tenant's figures up to date, and returns the new debts."""
        uuid, seconds, self._read_at = self.gpu.uuid, now - self._read_at, now
        tenants, before = self.gpu.tenants, self._sheets
        self._sheets = {t: tenants[t].binding.pages.timesheet(uuid) for t in before}
        sheets = {t: sheet.since(before[t], seconds) for t, sheet in self._sheets.items()}
        parts, debts = shared_parts(sheets, seconds), debts_in(sheets, self._order)
        for tenant, part in parts.items():
            tenants[tenant].binding.pages.set_shared_part(uuid, part)
        for tenant, used in time_used(sheets, parts, debts).items():
            request = tenants[tenant].fraction.compute.request
            use = self._records[tenant].add(sheets[tenant], used, seconds, request)
            tenants[tenant].binding.time[uuid] = use
        return debts
