"""The step before the ladder: every borrower gives back what its pools hold unused."""

import math

from sublet_statemachine.actions import Claim, Trim
from sublet_statemachine.plan import Plan

TRIM_SECONDS = 1


def trim_for(plan: Plan, claim: Claim) -> bool:
    """Returns whether the claim is to wait for a trim. Each borrower is asked once for it."""
    busy = {pid for deed in plan.deeds for pid in deed.pids}
    for holding in plan.usages[claim.gpu].holdings.values():
        if not holding.borrowed or plan.has_failed_lately(holding.tenant, Trim):
            continue
        if plan.agenda.past(holding.tenant).trimmed_at.get(claim.gpu, -math.inf) >= claim.opened_at:
            continue
        pids = tuple(each.pid for each in holding.staying if holding.account(each.pid).pooled)
        if pids and busy.isdisjoint(pids):
            plan.add(Trim(holding.tenant, pids, claim.id, claim.gpu, plan.now + TRIM_SECONDS))
    return any(isinstance(deed, Trim) and deed.gpu == claim.gpu for deed in plan.deeds)
