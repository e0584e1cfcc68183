"""Which processes got past the guard and over their tenant's limit."""

from sublet_statemachine.actions import OverLimit, Terminate, Tighten, Withhold
from sublet_statemachine.plan import Plan
from sublet_statemachine.sizes import MIB
from sublet_statemachine.usage import Holding, Process

# The driver loads code on first use without asking. That must not cost an honest process its life.
DRIVER_ALLOWANCE = 256 * MIB
# A guard in mid-call may be undoing a pool's growth.
SETTLE_SECONDS = 1.0


def watch(plan: Plan) -> set[str]:
    """Returns the GPUs that need a closer look: an exiting process can cause a false alarm."""
    suspect = set()
    for gpu in [uuid for uuid in plan.usages if plan.fresh(uuid)]:
        for tenant in [holding.tenant for holding in plan.usages[gpu].near_limit]:
            usage = plan.usages[gpu]
            holding = usage.holdings[tenant]
            if _has_come_under(holding):
                plan.add(Tighten(tenant, gpu))
            elif culprits := _culprits(plan, gpu, holding):
                pids = tuple(process.pid for process in culprits)
                deed = Terminate(tenant, pids, OverLimit(usage.gpu, holding))
                if usage.shows_exits:
                    plan.add(Withhold(deed) if plan.policy.harmless else deed)
                else:
                    suspect.add(gpu)
    return suspect


def _has_come_under(holding: Holding) -> bool:
    accounts = holding.accounts.values()
    held = max(holding.used, sum(account.allocated for account in accounts))
    return held <= holding.limit < holding.ceiling and not any(each.in_call for each in accounts)


def _culprits(plan: Plan, gpu: str, holding: Holding) -> list[Process]:
    if not holding.is_guarded or holding.over_since is None:
        return []
    is_reported = plan.agenda.past(holding.tenant).reported_over.get(gpu) == holding.over_since
    if (is_reported and plan.policy.harmless) or plan.has_failed_lately(holding.tenant, Terminate):
        return []
    return overstep(holding, plan.now - holding.over_since)


def overstep(holding: Holding, over_for: float) -> list[Process]:
    """The processes to end. Those that have no account have no guard."""
    running, accounts = holding.staying, holding.accounts
    guarded = all(process.pid in accounts for process in running)
    excess = holding.kept - holding.ceiling
    if excess <= (DRIVER_ALLOWANCE if guarded else 0):
        return []
    if guarded and over_for < SETTLE_SECONDS and any(each.in_call for each in accounts.values()):
        return []

    def blame(process: Process) -> tuple[bool, int]:
        account = accounts.get(process.pid)
        return account is None, process.used - (account.allocated if account else 0)

    culprits = []
    for process in sorted(running, key=blame, reverse=True):
        if excess <= (DRIVER_ALLOWANCE if process.pid in accounts else 0):
            break
        culprits.append(process)
        excess -= process.used
    return culprits
