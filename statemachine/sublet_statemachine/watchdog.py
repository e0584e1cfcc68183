"""Which processes got past the guard and over their tenant's limit."""

from collections.abc import Mapping
from dataclasses import dataclass

from sublet_statemachine.ledger import Holding, Process
from sublet_statemachine.sizes import MIB

# The driver loads code on first use without asking. That must not cost an honest process its life.
DRIVER_ALLOWANCE = 256 * MIB
# A guard in mid-call may be undoing a pool's growth.
SETTLE_SECONDS = 1.0


@dataclass(frozen=True)
class Account:
    """What a process's guard says of it. It can only shift the blame within its own tenant."""

    allocated: int
    in_call: bool
    spilled: int = 0
    spillable: int = 0
    spare: int = 0  # host memory made ready for a spill


def overstep(holding: Holding, accounts: Mapping[int, Account], over_for: float) -> list[Process]:
    """The processes to end. `accounts` lacks those that have no guard."""
    running = holding.running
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
