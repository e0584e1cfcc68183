"""Whether the host can take more, since surviving a reclaim must never cause an OOM kill."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from sublet_statemachine.actions import Deed, Prepare, Spill, Suspend
from sublet_statemachine.plan import Plan
from sublet_statemachine.sizes import GIB, MIB, format_size

# What must stay free besides, as the processes go on allocating.
CGROUP_MARGIN = 256 * MIB
NODE_MARGIN = GIB


class HostBudget:
    """What is parked, and what the plan's deeds have yet to park."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._host = plan.snapshot.host
        self._promised: Counter[int] = Counter()  # by PID
        suspended = [each for each in plan.snapshot.suspensions if not each.in_transit]
        self._suspended = {each.pid for each in suspended}
        self._held = sum(sum(each.sizes.values()) for each in suspended) + sum(
            # The tenant wrote these figures, and must not be able to use up the others' budget.
            min(holding.limit, sum(a.spilled + a.spare for a in holding.accounts.values()))
            for usage in plan.usages.values()
            for holding in usage.spillers
        )
        for deed in plan.deeds:
            self.promise(self.needs_of(deed))

    @property
    def used(self) -> int:
        return self._held + self._promised.total()

    def promise(self, needs: Mapping[int, int]) -> None:
        self._promised.update(needs)

    def needs_of(self, deed: Deed) -> dict[int, int]:
        """The host memory that each of its processes has yet to take."""
        holdings = self._plan.holdings_of(deed.tenant)
        if isinstance(deed, Suspend):
            pids = set(deed.pids) - self._suspended
            return {pid: sum(each.process(pid).used for each in holdings.values()) for pid in pids}
        if not isinstance(deed, Spill | Prepare) or deed.gpu not in holdings:
            return {}
        holding = holdings[deed.gpu]
        if isinstance(deed, Prepare):
            sizes = dict.fromkeys(deed.pids, deed.size)
        else:
            sizes = {pid: holding.process(pid).used - kept for pid, kept in deed.keeps.items()}
        return {pid: max(0, size - holding.account(pid).spare) for pid, size in sizes.items()}

    def room(self, pids: Iterable[int]) -> int:
        return min(room for room, _ in self._rooms(pids))

    def lack(self, needs: Mapping[int, int]) -> str | None:
        size = sum(needs.values())
        return next((why for room, why in self._rooms(needs) if size > max(0, room)), None)

    def _rooms(self, pids: Iterable[int]) -> Iterator[tuple[int, str]]:
        left = self._host.budget - self.used
        yield left, f"only {_size(left)} is left of the node's --host-budget"
        left = self._host.available - self._promised.total()
        yield left - NODE_MARGIN, f"the node has only {_size(left)} of memory available"
        rooms = self._host.cgroup_rooms
        for cgroup, left in {c: n for pid in pids for c, n in rooms.get(pid, {}).items()}.items():
            left -= sum(n for pid, n in self._promised.items() if cgroup in rooms.get(pid, ()))
            yield left - CGROUP_MARGIN, f"its memory limit leaves only {_size(left)} on the host"


def _size(size: int) -> str:
    return format_size(max(0, size))
