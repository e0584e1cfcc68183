"""Has host memory made ready for the spills that a claim could bring.

Making it takes five times as long as the move, and the driver makes one piece at a time, however
many threads or processes ask. So it is done once an owner's request is at risk, before the claim.
"""

from contextlib import suppress

from sublet.parking.budget import Budget, NoRoomError
from sublet.parking.spilling import QUIET_SECONDS, SpillError, Spilling
from sublet.tenant import Tenant
from sublet_statemachine.sizes import GIB, MIB

STEP = GIB  # small enough that a real spill never waits long for its turn
SLACK = 256 * MIB


async def prepare(tenant: Tenant, wanted: int, spilling: Spilling, budget: Budget) -> bool:
    """One step towards having that much ready. Returns whether it took one."""
    for pid, account in sorted(spilling.accounts(tenant).items(), key=lambda each: -each[1].spare):
        part = min(wanted, account.spillable)
        wanted -= part
        step = min(part - account.spare, STEP)
        # What is only expected leaves half of the budget to what really happens.
        grows = step > 0 and budget.used + step <= budget.total // 2
        if grows or -step > SLACK or (account.spare and not part):
            with suppress(SpillError, NoRoomError), budget.taking(pid, max(0, step)):
                await spilling.order(tenant, pid, "prepare", account.spare + step, QUIET_SECONDS)
                after = spilling.accounts(tenant).get(pid)
                return bool(after and after.spare != account.spare)
    return False
