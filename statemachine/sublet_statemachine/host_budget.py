"""Whether the host can take more, since surviving a reclaim must never cause an OOM kill."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from sublet_statemachine.actions import Deed, Spill, Suspend
from sublet_statemachine.agenda import LATELY_SECONDS
from sublet_statemachine.plan import Plan
from sublet_statemachine.sizes import GIB, MIB, format_size

# What must stay free besides, as the processes go on allocating.
CGROUP_MARGIN = 256 * MIB
NODE_MARGIN = GIB
MOST_STAGING = 16 * GIB


class HostBudget:
    """What is parked, and what the plan's deeds have yet to park."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._host = plan.snapshot.host
        self._promised: Counter[int] = Counter()  # by PID
        self._charged: Counter[int] = Counter()  # the part of that which its cgroups pay for
        suspended = [each for each in plan.snapshot.suspensions if not each.in_transit]
        self._keeps_context = {each.pid: each.keeps_context for each in suspended}
        self._held = sum(sum(each.sizes.values()) for each in suspended) + sum(
            # The tenant wrote these figures, and must not be able to use up the others' budget.
            min(holding.limit, sum(a.spilled + a.spare for a in holding.accounts.values()))
            for usage in plan.usages.values()
            for holding in usage.spillers
        )
        for deed in plan.deeds:
            self.promise(deed)

    @property
    def used(self) -> int:
        return self._held + self._promised.total()

    def promise(self, deed: Deed) -> None:
        self._promised.update(self.needs_of(deed))
        self._charged.update(self.checkpointed_by(deed))

    def needs_of(self, deed: Deed) -> dict[int, int]:
        """The host memory that each of its processes has yet to take."""
        holdings = self._plan.holdings_of(deed.tenant)
        if isinstance(deed, Suspend):
            return dict(Counter(self._moved_by_guards(deed)) + Counter(self.checkpointed_by(deed)))
        if not isinstance(deed, Spill) or not (holding := holdings.get(deed.gpu)):
            return {}
        sizes = {pid: holding.process(pid).used - kept for pid, kept in deed.keeps.items()}
        return {pid: max(0, size - holding.account(pid).spare) for pid, size in sizes.items()}

    def checkpointed_by(self, deed: Deed) -> dict[int, int]:
        """What a guard moves is charged to no tenant's cgroup, but what the driver moves is."""
        if not isinstance(deed, Suspend) or deed.keeps_contexts:
            return {}
        holdings, moved = self._plan.holdings_of(deed.tenant).values(), self._moved_by_guards(deed)
        return {
            pid: sum(each.process(pid).used for each in holdings) - moved.get(pid, 0)
            for pid in deed.pids
            if self._keeps_context.get(pid, True)
        }

    def _moved_by_guards(self, deed: Suspend) -> dict[int, int]:
        holdings = self._plan.holdings_of(deed.tenant).values()
        return {
            pid: sum(min(h.process(pid).used, h.account(pid).spillable) for h in holdings)
            for pid in deed.held
            if pid not in self._keeps_context
        }

    @property
    def room(self) -> int:
        return min(room for room, _ in self._node_rooms())

    def room_in_cgroups(self, pids: Iterable[int]) -> int:
        return min([self.room, *(room for room, _ in self._cgroup_rooms(pids))])

    def lack(self, size: int, charged: Mapping[int, int]) -> str | None:
        """Why the host cannot take that much, with those parts of it in cgroups, by PID."""
        tests = [(size, *each) for each in self._node_rooms()]
        tests += [(sum(charged.values()), *each) for each in self._cgroup_rooms(charged)]
        return next(
            (
                f"{format_size(need)} does not fit in host memory: {why}"
                for need, room, why in tests
                if need > max(0, room)
            ),
            None,
        )

    def _node_rooms(self) -> Iterator[tuple[int, str]]:
        left = self._host.budget - self.used
        yield left, f"only {_size(left)} is left of the node's --host-budget"
        left = self._host.available - self._promised.total()
        yield left - NODE_MARGIN, f"the node has only {_size(left)} of memory available"

    def _cgroup_rooms(self, pids: Iterable[int]) -> Iterator[tuple[int, str]]:
        rooms = self._host.cgroup_rooms
        for cgroup, left in {c: n for pid in pids for c, n in rooms.get(pid, {}).items()}.items():
            left -= sum(n for pid, n in self._charged.items() if cgroup in rooms.get(pid, ()))
            yield left - CGROUP_MARGIN, f"its memory limit leaves only {_size(left)} on the host"


def why_no_overflow(plan: Plan, tenant: str, gpu: str, size: int, is_owed: bool) -> str | None:
    """Whether memory that a borrower has had before may lie on the host, now that the GPU is full.

    It is owed that if it has given way. A reclaim also takes what others had freed for a moment.
    """
    usage, agenda = plan.usages.get(gpu), plan.agenda
    if not usage or not any(each.tenant == tenant for each in usage.spillers):
        return "this tenant has no use of host memory"
    if not is_owed and plan.now - agenda.claimed_at.get(gpu, -math.inf) > LATELY_SECONDS:
        return "no reclaim has taken its room"
    return HostBudget(plan).lack(size, {})


def staging_to_keep(plan: Plan) -> int:
    """Pages that are not in use can take ten times as long to clear as to fill, so some lie ready.

    They are bounded by what could be reclaimed, and give way when the node's memory runs short.
    """
    usages = plan.snapshot.usages.values()
    if not (borrowed := sum(each.borrowed for usage in usages for each in usage.spillers)):
        return 0
    host = plan.snapshot.host
    budget_left = host.budget - HostBudget(plan).used
    return max(0, min(borrowed, MOST_STAGING, budget_left // 2, host.available // 8))


def _size(size: int) -> str:
    return format_size(max(0, size))
