"""What tenants have had of one GPU's time, going by their guards' timesheets."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

RECENT_ROUNDS = 10
TOLERANCE = 0.02
NEARLY_ALWAYS = 0.9


@dataclass(frozen=True)
class TimeUse:
    used_seconds: float = 0  # since this daemon began to count
    held_seconds: float = 0
    used_percent: float = 0  # of the last two seconds
    held_percent: float = 0
    is_request_met: bool = True
    is_counting: bool = True  # until nobody on the GPU has compute terms any more


@dataclass(frozen=True)
class Timesheet:
    """The seconds for which a tenant's work ran, or did not. The tenant could write anything."""

    first: float = 0  # in its own turn
    sharing: float = 0  # in nobody's
    overrunning: float = 0  # in another's
    held: float = 0
    overrun: str | None = None  # whose turn that last was

    def since(self, earlier: "Timesheet", seconds: float) -> "Timesheet":
        # A guard enters time a little late, so there may be more of it than has passed.
        def added(now: float, before: float) -> float:
            return min(max(0, now - before), 1.5 * seconds)

        return Timesheet(
            added(self.first, earlier.first),
            added(self.sharing, earlier.sharing),
            added(self.overrunning, earlier.overrunning),
            added(self.held, earlier.held),
            self.overrun,
        )

    @property
    def with_work(self) -> float:
        return self.first + self.sharing + self.overrunning + self.held


def debts_in(sheets: Mapping[str, Timesheet]) -> dict[tuple[str, str], float]:
    """A kernel that runs on into another's turn shares the GPU with it."""
    return {
        (tenant, sheet.overrun): sheet.overrunning / 2
        for tenant, sheet in sheets.items()
        if sheet.overrun and sheet.overrun != tenant and sheet.overrunning
    }


def shared_parts(sheets: Mapping[str, Timesheet], seconds: float) -> dict[str, float]:
    """How much of the GPU each has had while it ran in nobody's turn."""
    sharers = {tenant: sheet for tenant, sheet in sheets.items() if sheet.sharing}
    longest = max((sheet.sharing for sheet in sharers.values()), default=0)
    unowned = max(longest, seconds - sum(sheet.first for sheet in sheets.values()))
    parts = {}
    for tenant, own in sharers.items():
        # Those that always have work run at the same times, and the others at random ones.
        company = sum(
            max(
                other.sharing / unowned,
                min(1, other.with_work / seconds) * min(1, other.sharing / own.sharing),
            )
            for name, other in sharers.items()
            if name != tenant
        )
        sometimes, always = math.modf(company)
        parts[tenant] = (1 - sometimes) / (1 + always) + sometimes / (2 + always)
    return parts


def time_used(sheets: Mapping[str, Timesheet], parts: Mapping[str, float]) -> dict[str, float]:
    used = {
        tenant: sheet.first + sheet.sharing * parts.get(tenant, 1) + sheet.overrunning / 2
        for tenant, sheet in sheets.items()
    }
    for (_, creditor), debt in debts_in(sheets).items():
        if creditor in used:
            used[creditor] = max(0, used[creditor] - debt)
    return used


class TimeRecord:
    """One tenant on one GPU, round by round."""

    def __init__(self, use: TimeUse) -> None:
        self.use = use
        self._rounds: deque[tuple[float, float, float, float]] = deque(maxlen=RECENT_ROUNDS)

    def add(self, sheet: Timesheet, used: float, seconds: float, request: int) -> TimeUse:
        """One that ran out of work has had all that it was owed."""
        owed = request / 100 * seconds if sheet.with_work >= NEARLY_ALWAYS * seconds else used
        self._rounds.append((seconds, used, sheet.held, owed))
        span, all_used, all_held, all_owed = map(sum, zip(*self._rounds, strict=True))
        allowed = TOLERANCE * span * RECENT_ROUNDS / len(self._rounds)
        self.use = TimeUse(
            used_seconds=self.use.used_seconds + used,
            held_seconds=self.use.held_seconds + sheet.held,
            used_percent=min(100, 100 * all_used / span),
            held_percent=min(100, 100 * all_held / span),
            is_request_met=all_owed - all_used <= allowed,
        )
        return self.use
