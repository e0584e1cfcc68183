"""When a process exchanges spilled memory that has turned hot for memory that is cold."""

from sublet_statemachine.actions import Swap
from sublet_statemachine.durations import seconds_to_be_quiet, seconds_to_spill
from sublet_statemachine.lives import Life
from sublet_statemachine.plan import Plan
from sublet_statemachine.sizes import GIB

LARGEST_SWAP = 2 * GIB  # a pause of half a second, for which a claim may have to wait
REST_SECONDS = 2  # so that a program whose hot memory keeps changing still gets on


def swap(plan: Plan) -> None:
    claimed = {claim.gpu for claim in plan.agenda.claims.values()} | plan.arriving().keys()
    for gpu, usage in plan.usages.items():
        for holding in usage.spillers if gpu not in claimed and plan.fresh(gpu) else ():
            rested = plan.now - plan.agenda.past(holding.tenant).swapped_at >= REST_SECONDS
            if not rested or plan.has_failed_lately(holding.tenant, Swap):
                continue
            for process in (each for each in holding.processes if each.life is Life.PARKED):
                account = holding.account(process.pid)
                size = min(account.misplaced, account.spillable, LARGEST_SWAP)
                deadline = plan.now + seconds_to_be_quiet(is_slowed=True) + seconds_to_spill(size)
                deed = Swap(holding.tenant, (process.pid,), gpu, size, deadline)
                if size and account.takes_orders and plan.may_start(deed, process.life):
                    plan.add(deed)
