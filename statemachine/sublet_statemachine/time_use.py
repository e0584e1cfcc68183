"""What tenants have had of one GPU's time, going by their guards' timesheets."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

OVERRUN_PLACES = 8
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
    held: float = 0
    # In another's turn, by that turn's place in the order. Beyond these the places wrap around.
    overran: tuple[float, ...] = (0,) * OVERRUN_PLACES

    def since(self, earlier: "Timesheet", seconds: float) -> "Timesheet":
        # A guard enters time a little late, so there may be more of it than has passed.
        def added(now: float, before: float) -> float:
            return min(max(0, now - before), 1.5 * seconds)

        return Timesheet(
            added(self.first, earlier.first),
            added(self.sharing, earlier.sharing),
            added(self.held, earlier.held),
            tuple(map(added, self.overran, earlier.overran)),
        )

    @property
    def with_work(self) -> float:
        return self.first + self.sharing + self.held + sum(self.overran)


def debts_in(sheets: Mapping[str, Timesheet], order: Sequence[str]) -> dict[tuple[str, str], float]:
    """Kernels that run on into a turn share the GPU with it from its start, until each ends."""
    debts: dict[tuple[str, str], float] = {}
    for place in range(min(OVERRUN_PLACES, len(order))):
        creditors = order[place::OVERRUN_PLACES]
        overruns = sorted((s.overran[place], t) for t, s in sheets.items() if s.overran[place])
        taken = elapsed = 0.0
        for ended, (length, debtor) in enumerate(overruns):
            taken += (length - elapsed) / (1 + len(overruns) - ended)
            elapsed = length
            debts |= {(debtor, each): taken / len(creditors) for each in creditors}
    return debts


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


def time_used(
    sheets: Mapping[str, Timesheet],
    parts: Mapping[str, float],
    debts: Mapping[tuple[str, str], float],
) -> dict[str, float]:
    used = {name: each.first + each.sharing * parts.get(name, 1) for name, each in sheets.items()}
    for (debtor, creditor), debt in debts.items():
        used[debtor] += debt
        if creditor in used:
            used[creditor] -= debt
    return {tenant: max(0, seconds) for tenant, seconds in used.items()}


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
