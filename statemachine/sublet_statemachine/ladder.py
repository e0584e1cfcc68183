"""How each victim gives way: by spill, else by suspension, else by termination."""

import math
from collections.abc import Set
from dataclasses import dataclass

from sublet_statemachine.actions import Claim, ForClaim, Skip, Spill, Suspend, Terminate
from sublet_statemachine.durations import (
    QUIET_SECONDS,
    TERMINATE_SECONDS,
    seconds_to_spill,
    seconds_to_suspend,
)
from sublet_statemachine.fraction import OnReclaim
from sublet_statemachine.host_budget import HostBudget
from sublet_statemachine.plan import Plan
from sublet_statemachine.sizes import format_size
from sublet_statemachine.victims import Choice, Victim, choose


@dataclass(frozen=True)
class Step:
    deed: Spill | Suspend | Terminate
    skipped: tuple[Skip, ...] = ()


class Ladder:
    """For one claim. It leaves the plan as it is."""

    def __init__(self, plan: Plan, claim: Claim, exempt: Set[str]) -> None:
        self._plan = plan
        self._claim = claim
        self._last_chance = claim.deadline - TERMINATE_SECONDS
        holdings = plan.usages[claim.gpu].holdings.values()
        self._others = [holding for holding in holdings if holding.tenant != claim.tenant]
        borrowers = [holding for holding in self._others if holding.borrowed]
        self._exempt = exempt | {
            each.tenant for each in borrowers if plan.has_failed_lately(each.tenant, Terminate)
        }

    def take(self, shortfall: int) -> tuple[Choice, list[Step]]:
        unspillable: dict[str, str] = {}
        while True:
            choice = choose(self._others, shortfall, unspillable, self._exempt)
            budget = HostBudget(self._plan)
            spills = [self._spill(victim) for victim in choice.victims if victim.spill]
            hindered = {s.tenant: why for s in spills if (why := self._why_no_spill(s, budget))}
            if not hindered:
                break
            # One at a time, as whole processes from the first may be enough for the rest.
            unspillable.update([next(iter(hindered.items()))])
        whole = (victim for victim in choice.victims if not victim.spill)
        steps = [self._suspend_or_end(v, unspillable.get(v.holding.tenant), budget) for v in whole]
        return choice, [*map(Step, spills), *steps]

    def _spill(self, victim: Victim) -> Spill:
        holding, left, sizes = victim.holding, victim.spill, {}
        readiest_first = sorted(
            holding.processes,
            key=lambda p: ((a := holding.account(p.pid)).takes_orders, a.spare, a.spillable),
            reverse=True,
        )
        for process in readiest_first:
            if size := min(left, holding.spillable_of(process)):
                sizes[process.pid], left = size, left - size
        keeps = {pid: holding.process(pid).kept - size for pid, size in sizes.items()}
        allowed = self._plan.now + QUIET_SECONDS + 2 * seconds_to_spill(victim.spill)
        cause, deadline = ForClaim(self._claim.id, victim), min(allowed, self._last_chance)
        return Spill(holding.tenant, tuple(sizes), cause, self._claim.gpu, sizes, keeps, deadline)

    def _why_no_spill(self, spill: Spill, budget: HostBudget) -> str | None:
        if self._plan.has_failed_lately(spill.tenant, Spill):
            return "another spill failed a moment ago"
        needs = budget.needs_of(spill)
        return self._reserve(needs, seconds_to_spill(sum(needs.values())), budget)

    def _suspend_or_end(self, victim: Victim, no_spill: str | None, budget: HostBudget) -> Step:
        holding, cause = victim.holding, ForClaim(self._claim.id, victim)
        pids, skipped = tuple(process.pid for process in victim.processes), []
        if holding.on_reclaim is OnReclaim.SPILL:
            why = no_spill or f"only {format_size(holding.spillable)} of its memory can move"
            skipped.append(Skip(cause, OnReclaim.SPILL, why))
        if holding.on_reclaim is not OnReclaim.TERMINATE:
            suspend = Suspend(holding.tenant, pids, cause, budget.room(pids), self._last_chance)
            if not (no_suspension := self._why_no_suspension(suspend, budget)):
                return Step(suspend, tuple(skipped))
            skipped.append(Skip(cause, OnReclaim.SUSPEND, no_suspension))
        return Step(Terminate(holding.tenant, pids, cause), tuple(skipped))

    def _why_no_suspension(self, suspend: Suspend, budget: HostBudget) -> str | None:
        if suspend.cause.victim.holding.is_mps_client:
            return "the driver cannot checkpoint a client of MPS"
        failed_at = self._plan.agenda.past(suspend.tenant).failed_at.get(Suspend, -math.inf)
        if failed_at >= self._claim.opened_at:
            return "that failed a moment ago"
        needs = budget.needs_of(suspend)
        return self._reserve(needs, seconds_to_suspend(sum(needs.values())), budget)

    def _reserve(self, needs: dict[int, int], seconds: float, budget: HostBudget) -> str | None:
        """Sets the host memory aside, or says why there is not the time or the room."""
        if seconds > (left := self._last_chance - self._plan.now):
            return (
                f"it would take about {seconds:.0f} s, and the claim can wait only "
                f"{max(0, left):.0f}; raise --claim-timeout"
            )
        if lack := budget.lack(needs):
            return f"{format_size(sum(needs.values()))} does not fit in host memory: {lack}"
        budget.promise(needs)
        return None
