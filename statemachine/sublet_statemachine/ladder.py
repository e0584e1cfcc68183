"""How each victim gives way: by spill, else by suspension, else by termination."""

import math
from collections.abc import Set
from dataclasses import dataclass

from sublet_statemachine.actions import Claim, ForClaim, Skip, Spill, Suspend, Terminate
from sublet_statemachine.durations import (
    TERMINATE_SECONDS,
    seconds_to_be_quiet,
    seconds_to_spill,
    seconds_to_suspend,
)
from sublet_statemachine.fraction import OnReclaim
from sublet_statemachine.host_budget import HostBudget
from sublet_statemachine.plan import Plan
from sublet_statemachine.sizes import format_size
from sublet_statemachine.usage import Holding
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
        steps, surplus = [*map(Step, spills)], choice.frees - shortfall
        for victim in whole:
            step = self._suspend_or_end(
                victim, unspillable.get(victim.holding.tenant), surplus, budget
            )
            if isinstance(step.deed, Suspend) and step.deed.keeps_contexts:
                surplus -= _unmovable(victim)
            steps.append(step)
        return choice, steps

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
        cause, deadline = ForClaim(self._claim.id, victim), self._deadline(holding, victim.spill)
        return Spill(holding.tenant, tuple(sizes), cause, self._claim.gpu, sizes, keeps, deadline)

    def _deadline(self, holding: Holding, size: int) -> float:
        seconds = seconds_to_be_quiet(is_slowed=holding.parked > 0) + 2 * seconds_to_spill(size)
        return min(self._plan.now + seconds, self._last_chance)

    def _why_no_spill(self, spill: Spill, budget: HostBudget) -> str | None:
        if self._plan.has_failed_lately(spill.tenant, Spill):
            return "another spill failed a moment ago"
        return self._reserve(spill, budget)

    def _suspend_or_end(
        self, victim: Victim, no_spill: str | None, surplus: int, budget: HostBudget
    ) -> Step:
        holding, cause = victim.holding, ForClaim(self._claim.id, victim)
        pids, skipped = tuple(process.pid for process in victim.processes), []
        if holding.on_reclaim is OnReclaim.SPILL:
            why = no_spill or f"only {format_size(holding.spillable)} of its memory can move"
            skipped.append(Skip(cause, OnReclaim.SPILL, why))
        if holding.on_reclaim is not OnReclaim.TERMINATE:
            suspend = self._suspend(cause, surplus, budget)
            if not (no_suspension := self._why_no_suspension(suspend, budget)):
                return Step(suspend, tuple(skipped))
            skipped.append(Skip(cause, OnReclaim.SUSPEND, no_suspension))
        return Step(Terminate(holding.tenant, pids, cause), tuple(skipped))

    def _suspend(self, cause: ForClaim, surplus: int, budget: HostBudget) -> Suspend:
        """The driver's checkpoint is slow and can crash a program, so it comes last."""
        victim, holding = cause.victim, cause.victim.holding
        pids = tuple(process.pid for process in victim.processes)
        held = tuple(each.pid for each in victim.processes if holding.movable_of(each))
        if self._plan.has_failed_lately(holding.tenant, Spill):
            held = ()  # it would fail in the same way
        return Suspend(
            holding.tenant,
            pids,
            cause,
            held,
            keeps_contexts=held == pids and _unmovable(victim) <= surplus,
            host_room=budget.room,
            checkpoint_room=budget.room_in_cgroups(pids),
            hold_deadline=self._deadline(holding, victim.frees),
            deadline=self._last_chance,
        )

    def _why_no_suspension(self, suspend: Suspend, budget: HostBudget) -> str | None:
        if suspend.cause.victim.holding.is_mps_client and not suspend.keeps_contexts:
            return "the driver cannot checkpoint a client of MPS"
        failed_at = self._plan.agenda.past(suspend.tenant).failed_at.get(Suspend, -math.inf)
        if failed_at >= self._claim.opened_at:
            return "that failed a moment ago"
        return self._reserve(suspend, budget)

    def _reserve(self, deed: Spill | Suspend, budget: HostBudget) -> str | None:
        """Sets the host memory aside, or says why there is not the time or the room."""
        size, charged = sum(budget.needs_of(deed).values()), budget.checkpointed_by(deed)
        seconds = seconds_to_spill(size - sum(charged.values()))
        seconds += seconds_to_suspend(sum(charged.values())) if charged else 0
        if seconds > (left := self._last_chance - self._plan.now):
            return (
                f"it would take about {seconds:.0f} s, and the claim can wait only "
                f"{max(0, left):.0f}; raise --claim-timeout"
            )
        if lack := budget.lack(size, charged):
            return lack
        budget.promise(deed)
        return None


def _unmovable(victim: Victim) -> int:
    return sum(each.kept - victim.holding.movable_of(each) for each in victim.processes)
