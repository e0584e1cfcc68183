"""One turn's actions so far, and the node as it will be once they and all work in flight are done.

Every part of `decide` reads the node through this, so no byte is counted on twice.
"""

from collections import Counter
from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from typing import Self

from sublet_statemachine.actions import Action, Deed, Resume, Return, Spill, Suspend, Terminate
from sublet_statemachine.lives import TRANSITIONS, Life
from sublet_statemachine.snapshot import Snapshot
from sublet_statemachine.usage import Holding, Process, Usage

# A tenant that does not answer, or cannot be signalled, must not hold up every claim anew.
BARRED_SECONDS = 30


class Plan:
    def __init__(self, snapshot: Snapshot, now: float) -> None:
        self.snapshot, self.agenda, self.policy = snapshot, snapshot.agenda, snapshot.policy
        self.now = now
        self.actions: list[Action] = []
        self.deeds: list[Deed] = []  # in flight, or planned
        self.usages = dict(snapshot.usages)
        self.with_room: set[str] = set()  # the claims of parked memory that could return now
        for work in self.agenda.work:
            self.count_on(work.deed)

    def fork(self) -> Self:
        other = copy(self)
        other.actions, other.deeds = list(self.actions), list(self.deeds)
        other.with_room = set(self.with_room)
        return other

    def add(self, *actions: Action) -> None:
        for action in actions:
            self.actions.append(action)
            if isinstance(action, Deed):
                self.count_on(action)

    def count_on(self, deed: Deed) -> None:
        self.deeds.append(deed)
        self.usages = {uuid: counting_on(usage, [deed]) for uuid, usage in self.usages.items()}

    def fresh(self, gpu: str) -> Usage | None:
        usage = self.usages.get(gpu)
        return usage if usage and usage.is_fresh(self.now) else None

    def holdings_of(self, tenant: str) -> dict[str, Holding]:
        usages = self.usages.items()
        return {uuid: each.holdings[tenant] for uuid, each in usages if tenant in each.holdings}

    def has_failed_lately(self, tenant: str, kind: type[Deed]) -> bool:
        failed_at = self.agenda.past(tenant).failed_at.get(kind)
        return failed_at is not None and self.now - failed_at < BARRED_SECONDS

    def life(self, pid: int, at_rest: Life) -> Life:
        """Of a process that the figures alone show as `at_rest`."""
        for deed in self.deeds:
            if deed.change and pid in deed.pids:
                at_rest = TRANSITIONS.get((at_rest, deed.change), at_rest)
        return at_rest

    def may_start(self, deed: Deed, life: Life) -> bool:
        """A process can be ended in the middle of anything, and takes other deeds one by one."""
        if deed.change and (life, deed.change) not in TRANSITIONS:
            return False
        busy = {pid for each in self.deeds for pid in each.pids}
        return isinstance(deed, Terminate) or busy.isdisjoint(deed.pids)

    def arriving(self) -> Counter[str]:
        """By GPU, what memory on its way back from the host has yet to take. It may be zero."""
        sizes: Counter[str] = Counter()
        for deed in self.deeds:
            if isinstance(deed, Return | Resume):
                holdings = self.holdings_of(deed.tenant)
                targets = deed.sizes if isinstance(deed, Resume) else {deed.gpu: deed.grows_to}
                for gpu, size in targets.items():
                    used = holdings[gpu].process(deed.pids[0]).used if gpu in holdings else 0
                    sizes[gpu] += max(0, size - used)
        return sizes


def counting_on(usage: Usage, deeds: Iterable[Deed]) -> Usage:
    for deed in deeds:
        if (holding := usage.holdings.get(deed.tenant)) and deed.change:
            processes = tuple(
                _under(deed, each, holding, usage.gpu.uuid) if each.pid in deed.pids else each
                for each in holding.processes
            )
            changed = {deed.tenant: replace(holding, processes=processes)}
            usage = replace(usage, holdings={**usage.holdings, **changed})
    return usage


def _under(deed: Deed, process: Process, holding: Holding, gpu: str) -> Process:
    if process.life is Life.ENDING or not deed.change:
        return process
    coming = process.coming
    if isinstance(deed, Suspend) and deed.keeps_contexts:
        coming += holding.movable_of(process)
    elif isinstance(deed, Suspend | Terminate):
        coming = process.used
    elif isinstance(deed, Spill) and deed.gpu == gpu:
        coming = max(coming, process.used - deed.keeps[process.pid])
    life = TRANSITIONS.get((process.life, deed.change), process.life)
    return replace(process, life=life, coming=coming)
