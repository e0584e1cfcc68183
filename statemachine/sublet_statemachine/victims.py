"""Who gives memory back."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from sublet_statemachine.ledger import Holding, Process


@dataclass(frozen=True)
class Victim:
    holding: Holding
    processes: tuple[Process, ...]
    spill: int = 0  # moves to host memory in place of any process going

    @property
    def frees(self) -> int:
        return self.spill + sum(process.used for process in self.processes)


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


def choose(holdings: Iterable[Holding], shortfall: int) -> Choice:
    holdings = list(holdings)
    # A whole process frees more than it borrowed, which may be what it takes.
    taken = _cover(holdings, shortfall, _spill_or_take) or _cover(holdings, shortfall, _take)
    victims = {tenant: victim for tenant, victim in taken.items() if victim.frees}
    passed_over = [
        (holding, _why_spared(holding, bool(victims), holding.tenant in taken))
        for holding in holdings
        if holding.tenant not in victims
    ]
    return Choice(tuple(victims.values()), tuple(passed_over))


def _cover(
    holdings: list[Holding], shortfall: int, take: Callable[[Holding, int], Victim]
) -> dict[str, Victim]:
    taken: dict[str, Victim] = {}
    covered = 0
    for holding in rank(holdings):
        if covered < shortfall:
            taken[holding.tenant] = take(holding, shortfall - covered)
            covered += taken[holding.tenant].frees
    if covered < shortfall:
        return {}

    # Later victims may have made earlier ones, or some of their processes, unnecessary.
    for tenant, victim in reversed(taken.items()):
        from_others = covered - victim.frees
        lesser = take(victim.holding, shortfall - from_others)
        if from_others + lesser.frees >= shortfall:
            taken[tenant], covered = lesser, from_others + lesser.frees
    return taken


def _spill_or_take(holding: Holding, wanted: int) -> Victim:
    spill = min(wanted, holding.borrowed)
    return Victim(holding, (), spill) if 0 < spill <= holding.spillable else _take(holding, wanted)


def _take(holding: Holding, wanted: int) -> Victim:
    """The fewest processes that free `wanted`, stopping once the tenant is within its request."""
    processes: list[Process] = []
    freed = 0
    for process in sorted(holding.running, key=lambda each: (-each.used, -each.pid)):
        if freed >= wanted or holding.kept - freed <= holding.request:
            break
        processes.append(process)
        freed += process.used
    return Victim(holding, tuple(processes))


def _why_spared(holding: Holding, covered: bool, considered: bool) -> str:
    if not holding.borrowed:
        return "within its request"
    if not covered:
        return "all borrowers together hold too little"
    return "the other victims free enough" if considered else "others come first and free enough"
