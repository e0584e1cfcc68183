"""Who gives memory back."""

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass

from sublet_statemachine.fraction import OnReclaim
from sublet_statemachine.usage import Holding, Process


@dataclass(frozen=True)
class Victim:
    holding: Holding
    processes: tuple[Process, ...]
    spill: int = 0  # moves to host memory in place of any process going

    @property
    def frees(self) -> int:
        return self.spill + _held_by(self.processes)


@dataclass(frozen=True)
class Choice:
    victims: tuple[Victim, ...]  # none if all borrowers together would not do
    passed_over: tuple[tuple[Holding, str], ...]

    @property
    def frees(self) -> int:
        return sum(victim.frees for victim in self.victims)


def rank(holdings: Iterable[Holding]) -> list[Holding]:
    """The borrowers, in the order they lose memory. An unknown priority could be the highest."""
    return sorted(
        (holding for holding in holdings if holding.borrowed),
        key=lambda each: (each.priority is None, each.priority or 0, -each.borrowed, each.name),
    )


def choose(
    holdings: Iterable[Holding],
    shortfall: int,
    unspillable: Container[str] = (),
    exempt: Container[str] = (),
) -> Choice:
    def take_least(holding: Holding, wanted: int) -> Victim:
        spill = min(wanted, holding.borrowed)
        if 0 < spill <= holding.spillable and holding.tenant not in unspillable:
            return Victim(holding, (), spill)
        return Victim(holding, _smallest(holding, wanted) or _smallest(holding, spill))

    def take_more(holding: Holding, wanted: int) -> Victim:
        whole = _take_most(holding, wanted)
        if 0 < wanted <= min(whole.frees, holding.spillable) and holding.tenant not in unspillable:
            return Victim(holding, (), wanted)
        return whole

    def only_spill(holding: Holding, wanted: int) -> Victim:
        can_spill = holding.spillable * (holding.tenant not in unspillable)
        return Victim(holding, (), max(0, min(wanted, holding.borrowed, can_spill)))

    holdings = list(holdings)
    ranked = rank(holding for holding in holdings if holding.tenant not in exempt)
    # If it takes more than is borrowed, spilling a little more still harms less than going whole.
    taken = _cover(ranked, shortfall, take_least) or _cover(ranked, shortfall, take_more)
    if any(
        each.processes and each.holding.on_reclaim is OnReclaim.SPILL for each in taken.values()
    ):
        taken = _cover(ranked, shortfall, only_spill) or taken
    victims = {tenant: victim for tenant, victim in taken.items() if victim.frees}
    passed_over = [
        (each, _why_spared(each, bool(victims), each.tenant in taken or each.tenant in exempt))
        for each in holdings
        if each.tenant not in victims
    ]
    return Choice(tuple(victims.values()), tuple(passed_over))


def _cover(
    ranked: list[Holding], shortfall: int, take: Callable[[Holding, int], Victim]
) -> dict[str, Victim]:
    taken: dict[str, Victim] = {}
    covered = 0
    for holding in ranked:
        if covered < shortfall:
            taken[holding.tenant] = take(holding, shortfall - covered)
            covered += taken[holding.tenant].frees
    if covered < shortfall:
        return {}

    # Later victims may have made earlier ones, or some of their processes, unnecessary.
    for tenant, victim in reversed(taken.items()):
        from_others = covered - victim.frees
        lesser = take(victim.holding, shortfall - from_others)
        if shortfall <= from_others + lesser.frees <= covered:
            taken[tenant], covered = lesser, from_others + lesser.frees
    return taken


def _smallest(holding: Holding, wanted: int) -> tuple[Process, ...]:
    """The processes that free `wanted` at the least loss, if any do.

    The first process goes last where it would stop the others: a container ends with it, and a
    suspended one keeps its workers waiting.
    """
    processes = _largest_first(holding) if wanted > 0 else []
    if holding.is_container or holding.on_reclaim is not OnReclaim.TERMINATE:
        others = [process for process in processes if process.pid != holding.first_pid]
        if enough := _smallest_of(others, wanted, holding.borrowed):
            return enough
    return _smallest_of(processes, wanted, holding.borrowed)


def _smallest_of(largest_first: list[Process], wanted: int, borrowed: int) -> tuple[Process, ...]:
    """None is taken from a tenant that the others have brought within its request."""
    enough, too_small, freed = [], tuple[Process, ...](), 0
    for process in largest_first:
        if freed + process.kept >= wanted:
            enough.append((*too_small, process))
        elif freed + process.kept < borrowed:
            too_small, freed = (*too_small, process), freed + process.kept
    return min(enough, key=_held_by, default=())


def _take_most(holding: Holding, wanted: int) -> Victim:
    processes = _smallest(holding, wanted)
    if wanted > 0 and not processes:
        for process in _largest_first(holding):
            if _held_by(processes) < holding.borrowed:
                processes += (process,)
    return Victim(holding, processes)


def _largest_first(holding: Holding) -> list[Process]:
    return sorted(holding.staying, key=lambda each: (-each.kept, -each.pid))


def _held_by(processes: Iterable[Process]) -> int:
    return sum(process.kept for process in processes)


def _why_spared(holding: Holding, covered: bool, considered: bool) -> str:
    if not holding.borrowed:
        return "within its request"
    if not covered:
        return "all borrowers together hold too little"
    return "the other victims free enough" if considered else "others come first and free enough"
