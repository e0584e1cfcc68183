"""When what was moved to host memory goes back to the GPU, and what is made ready to move."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from sublet_statemachine.ledger import Ledger
from sublet_statemachine.sizes import MIB
from sublet_statemachine.victims import choose

LONGEST_REST_DOUBLINGS = 6
# Less than this is not worth a pause, unless it is all that is left.
SMALLEST_RETURN = 512 * MIB


@dataclass(frozen=True)
class Parked:
    """A suspended process, or what one process has spilled."""

    tenant: str
    priority: int | None
    pid: int
    since: float
    sizes: Mapping[str, int]  # by GPU
    divisible: bool
    suspensions: int = 1  # of its tenant, lately


@dataclass(frozen=True)
class Return:
    parked: Parked
    sizes: Mapping[str, int]
    by_claim: bool  # it is within its request, so borrowers make way


def next_return(
    parked: Iterable[Parked],
    ledgers: Mapping[str, Ledger],
    claimed_at: Mapping[str, float],
    delay: float,
    now: float,
) -> Return | None:
    """The first that can go back: highest priority, then longest wait.

    Nothing borrowed returns to a GPU that saw a claim within `delay`, which doubles with each
    suspension, so that an owner who allocates now and then does not make a borrower flap.
    """
    for each in sorted(parked, key=lambda each: (-(each.priority or 0), each.since)):
        if not all(uuid in ledgers and ledgers[uuid].is_fresh(now) for uuid in each.sizes):
            continue
        if not each.divisible and all(_is_guaranteed(each, ledgers[uuid]) for uuid in each.sizes):
            if now - each.since >= delay:
                return Return(each, each.sizes, by_claim=True)
            continue
        rest = delay * 2 ** min(each.suspensions - 1, LONGEST_REST_DOUBLINGS)
        if any(now - max(each.since, claimed_at.get(uuid, 0)) < rest for uuid in each.sizes):
            continue
        fitting = {uuid: min(size, room(ledgers[uuid])) for uuid, size in each.sizes.items()}
        if fitting == each.sizes or (each.divisible and sum(fitting.values()) >= SMALLEST_RETURN):
            return Return(each, fitting, by_claim=False)
    return None


def room(ledger: Ledger) -> int:
    """A restore that runs out of memory cannot be tried again, so it leaves twice the headroom."""
    return ledger.free - 2 * ledger.gpu.headroom


def _is_guaranteed(parked: Parked, ledger: Ledger) -> bool:
    needed = parked.sizes[ledger.gpu.uuid] + 2 * ledger.gpu.headroom
    holdings = (holding for holding in ledger.holdings if holding.tenant == parked.tenant)
    return any(holding.used + needed <= holding.request for holding in holdings)


def spills_to_expect(ledger: Ledger) -> dict[str, int]:
    """What each tenant would spill if every owner asked for the rest of its request now."""
    unused = sum(max(0, each.request - each.used - each.parked) for each in ledger.holdings)
    shortfall = min(unused - ledger.free, ledger.borrowed)
    victims = choose(ledger.holdings, shortfall).victims if shortfall > 0 else ()
    return {victim.holding.tenant: victim.spill for victim in victims if victim.spill}
