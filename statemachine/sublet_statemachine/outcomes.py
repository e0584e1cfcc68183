"""What follows from deeds that have ended, and from suspensions that cannot go on."""

import math

from sublet_statemachine.actions import (
    Conclude,
    Deed,
    NotResumed,
    Settle,
    Spill,
    Suspend,
    Terminate,
)
from sublet_statemachine.durations import seconds_for_resume
from sublet_statemachine.lives import Life
from sublet_statemachine.plan import Plan
from sublet_statemachine.sizes import MIB, format_size
from sublet_statemachine.usage import FRESH_SECONDS

SPILL_TOLERANCE = 32 * MIB  # the driver may load code meanwhile


def conclude(plan: Plan) -> set[str]:
    """A deed stays in flight until the figures show it. Returns the GPUs that are yet to."""
    unmeasured = set()
    for work in plan.agenda.work:
        if not (outcome := work.outcome):
            continue
        deed, gpus = work.deed, plan.holdings_of(work.deed.tenant)
        behind = {gpu for gpu in gpus if plan.usages[gpu].measured_at < outcome.at}
        if outcome.stranded:
            plan.add(Conclude(deed, outcome.error), _end(deed, outcome.stranded, outcome.error))
        elif not behind or plan.now - outcome.at > FRESH_SECONDS:
            error = outcome.error or (None if behind else _unmoved(plan, deed))
            plan.add(Conclude(deed, error, outcome.is_excused))
        else:
            unmeasured |= behind
    return unmeasured


def _end(failed: Deed, pids: tuple[int, ...], error: str | None) -> Terminate:
    lost = NotResumed(f"it could not be resumed: {error}", "lost")
    return Terminate(failed.tenant, pids, failed.cause if isinstance(failed, Suspend) else lost)


def _unmoved(plan: Plan, deed: Deed) -> str | None:
    """The guard's word is the tenant's own, so only NVML's counts."""
    if not isinstance(deed, Spill) or not (holding := plan.holdings_of(deed.tenant).get(deed.gpu)):
        return None
    excess = sum(holding.process(pid).used - kept for pid, kept in deed.keeps.items())
    claim = plan.agenda.claims.get(deed.cause.claim)
    # A tenant can grow before the GPU is frozen for the claim, and after. So only a further spill
    # in between is sure to have been sized on what it really held.
    if not claim or claim.retrying or plan.agenda.past(deed.tenant).spilled_at < claim.opened_at:
        return None
    if excess > SPILL_TOLERANCE:
        return f"the driver still shows {format_size(excess)} of it in use"
    return None


def attend_to_suspensions(plan: Plan) -> None:
    """No process stays suspended with nobody to see it through."""
    patience = plan.policy.suspend_timeout or math.inf
    for each in plan.snapshot.suspensions:
        pids, life = (each.pid,), plan.life(each.pid, Life.PARKED)
        deed: Deed | None = None
        if each.is_deleted:  # a handler that touches the GPU would block out the grace period
            deed = Terminate(each.tenant, pids, NotResumed("its Pod was deleted", "deleted"))
        elif each.in_transit:
            deadline = plan.now + seconds_for_resume(sum(each.sizes.values()))
            deed = Settle(each.tenant, pids, each.sizes, deadline)
        elif life is Life.PARKED and plan.now - each.since > patience and not plan.policy.harmless:
            why = f"its GPU had no room for {patience:g} s; raise the request"
            deed = Terminate(each.tenant, pids, NotResumed(why, "expired"))
        if deed and plan.may_start(deed, life):
            plan.add(deed)
