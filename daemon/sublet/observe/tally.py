"""Turns the readings of one GPU into its usage, and passes the figures on to the guards."""

import time
from collections import defaultdict
from collections.abc import Callable, Container
from dataclasses import replace

from sublet.guard.pages import Flags, has_call_under_way
from sublet.node.gpus import ManagedGpu
from sublet.node.tenant import Tenant
from sublet.observe.sampler import Reading
from sublet.settings import Engine
from sublet_statemachine.lives import Life
from sublet_statemachine.usage import Account, Holding, Process, Unlisted, Usage

type Activity = dict[str, bytes]  # of each tenant's guards, from just before a reading
type _Rows = list[tuple[int, int, float | None]]  # PID, bytes, and for how long it has been ending


class Tally:
    """Only the holdings that have changed are made anew, so a busy tenant costs others little."""

    def __init__(self, gpu: ManagedGpu, taking_orders: Callable[[str], Container[int]]) -> None:
        self._gpu = gpu
        self._taking_orders = taking_orders
        self._unlisted = Unlisted(since=time.monotonic())
        self._activity: Activity = {}
        self._holdings: dict[str, Holding] = {}
        self._unsettled: set[str] = set()  # whose accounts can change with no other sign
        self.reading: Reading | None = None
        # A guard trusts only a figure taken while it rested, so these are to be read again.
        self.restless: set[str] = set()

    def is_news(self, activity: Activity) -> bool:
        return not activity.items() <= self._activity.items()

    def take_in(self, reading: Reading, activity: Activity) -> None:
        """The activity of a tenant that is left out counts as it was, which is always safe."""
        before = self.reading.used if self.reading else {}
        moved = {process.tenant for process, _ in reading.used.items() ^ before.items()}
        moved.update(tenant for tenant, _ in activity.items() - self._activity.items())
        self.reading, self.restless = reading, self._gpu.tenants.keys() & moved
        self._activity.update(activity)
        self._gpu.changed |= self.restless | self._unsettled
        self.update()

    def lose(self) -> None:
        self.reading = self._gpu.usage = None
        self._gpu.changed.update(self._gpu.tenants)

    def update(self) -> None:
        """Also for when tenants have come, left or changed since the reading."""
        gpu, reading = self._gpu, self.reading
        departed = {tenant for tenant in gpu.changed if tenant not in gpu.tenants}
        for tenant in departed:
            self._holdings.pop(tenant, None)
            self._activity.pop(tenant, None)
            self._unsettled.discard(tenant)
        gpu.changed -= departed
        if not reading:
            return
        changed, gpu.changed = gpu.changed, set()
        changed |= gpu.tenants.keys() & {each.tenant for each in reading.used if each.ending_since}
        rows: defaultdict[str | None, _Rows] = defaultdict(list)
        for process, used in reading.used.items():
            if process.tenant in departed:
                process.note_ending()  # the runtime kills what a container leaves behind
            if (
                whose := process.tenant if process.tenant in gpu.tenants else None
            ) and whose not in changed:
                continue
            since = process.ending_since
            rows[whose].append((process.handle.pid, used, since and reading.at - since))
        for tenant in changed:
            self._renew(gpu.tenants[tenant], rows[tenant])
        unlisted = gpu.spec.capacity - reading.free - sum(reading.used.values())
        self._unlisted = self._unlisted.after(unlisted, reading.at)
        releasing = self._unlisted.releasing(unlisted)
        releasing += sum(_process(*row, is_parked=False).coming for row in rows[None])
        gpu.usage = Usage(
            gpu.spec, reading.at, reading.free, dict(self._holdings), releasing, reading.shows_exits
        )
        gpu.page.publish(gpu.usage)

    def _renew(self, tenant: Tenant, rows: _Rows) -> None:
        activity = self._activity.get(tenant.id, b"")
        holding = self._build(tenant, rows, activity, self._holdings.get(tenant.id))
        self._holdings[tenant.id] = holding
        is_near_limit = max(holding.used, holding.ceiling) > holding.limit
        is_unsettled = holding.parked or is_near_limit or has_call_under_way(activity)
        (self._unsettled.add if is_unsettled else self._unsettled.discard)(tenant.id)
        pages, uuid = tenant.binding.pages, self._gpu.uuid
        pages.set_parked(uuid, holding.parked)
        pages.publish(uuid, {each.pid: each.used for each in holding.staying}, activity)

    def _build(
        self, tenant: Tenant, rows: _Rows, activity: bytes, before: Holding | None
    ) -> Holding:
        grant, uuid = tenant.grant, self._gpu.uuid
        share, ceiling = grant.shares[uuid], grant.ceiling(uuid)
        used = sum(size for _, size, _ in rows)
        may_spill = tenant.binding.pages.has_flag(Flags.MAY_SPILL)
        is_near_limit = max(used, ceiling) > share.limit
        accounts = {}
        if may_spill or is_near_limit or used > share.request or has_call_under_way(activity):
            accounts = self._accounts(tenant, rows)
        spilled = {pid: each.spilled for pid, each in accounts.items()} if may_spill else {}
        parked_pids = {pid for pid, size in spilled.items() if size or accounts[pid].held}
        processes = tuple(_process(*row, is_parked=row[0] in parked_pids) for row in rows)
        suspended = (each for each in tenant.binding.suspended.values() if not each.in_transit)
        parked = sum(each.sizes.get(uuid, 0) for each in suspended)
        over_since = None
        if sum(process.kept for process in processes) > ceiling:
            over_since = (before and before.over_since) or time.monotonic()
        return Holding(
            tenant=tenant.id,
            name=tenant.name,
            request=share.request,
            limit=share.limit,
            ceiling=ceiling,
            priority=grant.priority,
            processes=processes,
            on_reclaim=grant.fraction.on_reclaim,
            accounts=accounts,
            parked=parked + min(share.limit, sum(spilled.values())),
            over_since=over_since,
            first_pid=tenant.binding.anchor.pid if tenant.binding.anchor else None,
            is_container=bool(tenant.container),
            is_mps_client=grant.is_mps_client,
            is_guarded=grant.engine is Engine.GUARD,
        )

    def _accounts(self, tenant: Tenant, rows: _Rows) -> dict[int, Account]:
        pids = {pid for pid, *_ in rows} | tenant.binding.suspended.keys()
        accounts = tenant.binding.pages.accounts(self._gpu.uuid, pids)
        for pid in accounts:
            if (entry := tenant.binding.suspended.get(pid)) and not entry.in_transit:
                accounts[pid] = replace(accounts[pid], in_call=False, spillable=0)
            elif entry:
                accounts[pid] = replace(accounts[pid], in_call=False)
            elif pid in self._taking_orders(tenant.id):
                accounts[pid] = replace(accounts[pid], takes_orders=True)
        return accounts


def _process(pid: int, used: int, ending_for: float | None, is_parked: bool) -> Process:
    if ending_for is not None:
        return Process.ending(pid, used, ending_for)
    return Process(pid, used, Life.PARKED if is_parked else Life.RUNNING)
