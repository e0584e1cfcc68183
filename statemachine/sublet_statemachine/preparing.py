"""Has host memory made ready for the spills that a claim could bring.

Making it takes five times as long as the move, and the driver makes one piece at a time, however
many threads or processes ask. So it is done once an owner's request is at risk, before the claim.
"""

from collections.abc import Iterator

from sublet_statemachine.actions import Prepare
from sublet_statemachine.durations import QUIET_SECONDS
from sublet_statemachine.host_budget import HostBudget
from sublet_statemachine.plan import Plan
from sublet_statemachine.sizes import GIB, MIB
from sublet_statemachine.usage import Holding, Usage
from sublet_statemachine.victims import choose

STEP = GIB  # small enough that a real spill never waits long for its turn
SLACK = 256 * MIB
RETRY_SECONDS = 1


def prepare(plan: Plan) -> None:
    busy = {deed.tenant for deed in plan.deeds}
    claimed = {claim.gpu for claim in plan.agenda.claims.values()} | plan.arriving().keys()
    for gpu, usage in plan.usages.items():
        if not usage.spillers or gpu in claimed or not usage.is_fresh(plan.now):
            continue
        expected = spills_to_expect(usage)
        for holding in (each for each in usage.spillers if each.tenant not in busy):
            steps = _steps(plan, gpu, holding, expected.get(holding.tenant, 0))
            if step := next((each for each in steps if _may_take(plan, each)), None):
                plan.add(step)


def spills_to_expect(usage: Usage) -> dict[str, int]:
    """What each tenant would spill if every owner asked for the rest of its request now."""
    holdings = usage.holdings.values()
    unused = sum(max(0, each.unused - each.parked) for each in holdings)
    shortfall = min(unused + usage.gpu.headroom - usage.free, usage.borrowed) if unused else 0
    victims = choose(holdings, shortfall).victims if shortfall > 0 else ()
    return {victim.holding.tenant: victim.spill for victim in victims if victim.spill}


def _steps(plan: Plan, gpu: str, holding: Holding, wanted: int) -> Iterator[Prepare]:
    for process in sorted(holding.staying, key=lambda each: -holding.account(each.pid).spare):
        account = holding.account(process.pid)
        part = min(wanted, account.spillable) if account.takes_orders else 0
        wanted -= part
        step = min(part - account.spare, STEP)
        if account.takes_orders and (step > 0 or -step > SLACK or (account.spare and not part)):
            size, deadline = account.spare + step, plan.now + QUIET_SECONDS
            yield Prepare(holding.tenant, (process.pid,), gpu, size, account.spare, deadline)


def _may_take(plan: Plan, step: Prepare) -> bool:
    if plan.has_failed_lately(step.tenant, Prepare):
        return False
    if prepared := plan.agenda.past(step.tenant).prepared:
        last, at = prepared
        if (last.pids, last.ready) == (step.pids, step.ready) and plan.now - at < RETRY_SECONDS:
            return False  # it changed nothing
    if step.size <= step.ready:
        return True
    budget = HostBudget(plan)
    # What is only expected leaves half of the budget to what really happens.
    within_half = budget.used + step.size - step.ready <= plan.snapshot.host.budget // 2
    return within_half and not budget.lack(budget.needs_of(step))
