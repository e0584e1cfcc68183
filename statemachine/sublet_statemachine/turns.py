"""Who goes when on each GPU.

Time passes in rounds. In each, a tenant with a compute request has a turn of that length, in which
the others are held while it has work. Turns that are wanted at once go in order. The rest of the
round is nobody's turn, and the driver shares it out.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from sublet_statemachine.fraction import Compute

ROUND_SECONDS = 0.2
LARGEST_DEBT_SECONDS = 2

# By GPU: what one tenant's kernels have taken of another's turn, and it has yet to give back.
type Debts = Mapping[str, Mapping[tuple[str, str], float]]


@dataclass(frozen=True)
class Contender:
    tenant: str
    compute: Compute
    gpus: tuple[str, ...]

    @property
    def seconds(self) -> float:
        return self.compute.request / 100 * ROUND_SECONDS


@dataclass(frozen=True)
class Turn:
    tenant: str
    is_urgent: bool
    start: float  # not before this far into the round
    requested: float
    length: float  # with debts paid


def plan_round(
    contenders: Sequence[Contender], debts: Debts
) -> tuple[dict[str, list[Turn]], Debts]:
    """The turns of each GPU in order, and the debts that are left after that round."""
    on_gpu: defaultdict[str, list[Contender]] = defaultdict(list)
    # One order for the whole node. Those of one GPU come last, and fill the gaps.
    in_order = sorted(contenders, key=lambda each: (not each.compute.urgent, -len(each.gpus)))
    for each in in_order:
        for gpu in each.gpus:
            on_gpu[gpu].append(each)
    starts, turns, left = _line_up(in_order), {}, {}
    for gpu, rivals in on_gpu.items():
        changes, left[gpu] = _pay(rivals, debts.get(gpu, {}))
        turns[gpu] = [
            Turn(
                each.tenant,
                each.compute.urgent,
                starts.get(each.tenant, 0),
                each.seconds,
                min(ROUND_SECONDS, max(0, each.seconds + changes[each.tenant])),
            )
            for each in rivals
            if each.compute.request
        ]
    return turns, left


def _line_up(in_order: Iterable[Contender]) -> dict[str, float]:
    """A collective needs all of its GPUs at once. The guarantee comes before that."""
    starts: dict[str, float] = {}
    taken_until: Counter[str] = Counter()  # in percent of the round
    for each in in_order:
        if not each.compute.request or (len(each.gpus) == 1 and not each.compute.urgent):
            continue
        start = max(taken_until[gpu] for gpu in each.gpus)
        lines_up = not each.compute.urgent and start + each.compute.request <= 100
        if lines_up:
            starts[each.tenant] = start / 100 * ROUND_SECONDS
        for gpu in each.gpus:
            taken_until[gpu] = (start if lines_up else taken_until[gpu]) + each.compute.request
    return starts


def _pay(
    rivals: Sequence[Contender], debts: Mapping[tuple[str, str], float]
) -> tuple[Mapping[str, float], dict[tuple[str, str], float]]:
    """A debt is known only by the debtor's own word, so it is paid only from the debtor's time."""
    spare = (ROUND_SECONDS - sum(each.seconds for each in rivals)) / len(rivals)
    means = {each.tenant: each.seconds or spare for each in rivals}
    with_turns = {each.tenant for each in rivals if each.compute.request}
    changes: defaultdict[str, float] = defaultdict(float)
    left = {}
    for (debtor, creditor), debt in debts.items():
        debt = min(debt - debts.get((creditor, debtor), 0), LARGEST_DEBT_SECONDS)
        if debt <= 0 or debtor not in means or creditor not in with_turns:
            continue
        paid = min(debt, means[debtor])
        means[debtor] -= paid
        changes[debtor] -= paid
        changes[creditor] += paid
        if debt > paid:
            left[debtor, creditor] = debt - paid
    return changes, left
