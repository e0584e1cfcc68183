"""The one decision that the daemon asks for: what to do about the whole node, now."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from sublet_statemachine.actions import (
    Action,
    Claim,
    Close,
    Deny,
    Open,
    Resume,
    Retry,
    Wait,
)
from sublet_statemachine.claims import serve_claims
from sublet_statemachine.host_budget import staging_to_keep
from sublet_statemachine.outcomes import attend_to_suspensions, conclude
from sublet_statemachine.plan import Plan
from sublet_statemachine.returns import bring_back
from sublet_statemachine.snapshot import Snapshot
from sublet_statemachine.swaps import swap
from sublet_statemachine.usage import FRESH_SECONDS
from sublet_statemachine.watchdog import watch

# Renewed at each turn, so that a freeze lapses by itself if the daemon dies.
FREEZE_SECONDS = 2


@dataclass(frozen=True)
class Decision:
    """Each mapping is by GPU. All but the actions replaces that of the turn before."""

    actions: Sequence[Action]
    frozen_until: Mapping[str, float]  # nobody may allocate there without asking
    unlent: Mapping[str, int]  # free memory that is kept from borrowers, beyond the headroom
    coming: Mapping[str, int]  # memory that is about to be free, for which borrowers may wait
    looks: Mapping[str, float]  # look again soon, and closely, once that much is free
    staging: int  # host memory to keep ready for a spill


def decide(snapshot: Snapshot, now: float) -> Decision:
    plan = Plan(snapshot, now)
    unmeasured = conclude(plan)
    attend_to_suspensions(plan)
    suspect = watch(plan)
    plan = serve_claims(plan)
    bring_back(plan)
    swap(plan)
    claims = _claims_afterwards(plan)
    looks = _levels(plan, claims) | dict.fromkeys(unmeasured | suspect, 0.0)
    freezes = dict(sorted(_freezes(plan, claims)))  # the latest of each GPU's counts
    coming = {gpu: usage.coming for gpu, usage in plan.usages.items()}
    return Decision(plan.actions, freezes, plan.arriving(), coming, looks, staging_to_keep(plan))


def _claims_afterwards(plan: Plan) -> dict[str, tuple[Claim, bool]]:
    """The open claims, each with whether it has had to wait."""
    claims = {
        claim.id: (claim, claim.headroom is not None or claim.returning is not None)
        for claim in plan.agenda.claims.values()
        if claim.closed_at is None
    }
    for action in plan.actions:
        if isinstance(action, Open | Wait):
            claims[action.claim.id] = action.claim, True
        elif isinstance(action, Deny | Close):
            del claims[action.claim.id]
    return claims


def _freezes(plan: Plan, claims: Mapping[str, tuple[Claim, bool]]) -> Iterator[tuple[str, float]]:
    # Claims that a freeze itself brings about, and that need not wait, must not keep it up.
    for claim, has_waited in claims.values():
        if has_waited and plan.fresh(claim.gpu):
            yield claim.gpu, plan.now + FREEZE_SECONDS
    # A resume goes on if the daemon dies, so its freeze must last too.
    for deed in (each for each in plan.deeds if isinstance(each, Resume)):
        for gpu in deed.sizes:
            yield gpu, max(deed.deadline, plan.now + FREEZE_SECONDS)


def _levels(plan: Plan, claims: Mapping[str, tuple[Claim, bool]]) -> dict[str, float]:
    """Listing processes takes the lock under which the driver frees memory.

    So where all that can be done is done, the next look waits until a claim could go on.
    """
    retried = {action.claim.id for action in plan.actions if isinstance(action, Retry)}
    levels: dict[str, float] = {}
    for claim, _ in claims.values():
        usage, level = plan.usages.get(claim.gpu), 0.0
        # One look alone may have fallen into the middle of somebody's allocation.
        is_sure = usage and claim.waiting_since and usage.measured_at > claim.waiting_since
        if claim.retrying or claim.id in retried:
            level = math.inf
        elif is_sure and claim.deadline > plan.now + FRESH_SECONDS:
            level = claim.size + claim.margin + (claim.headroom or 0)
        levels[claim.gpu] = min(level, levels.get(claim.gpu, math.inf))
    return levels
