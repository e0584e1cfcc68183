"""The line of commands that wait for room.

Nobody in the line passes somebody on a GPU that both could use. A command that does not wait is
kept only off the GPU that each of them is nearest to getting, so that one large request neither
starves nor closes the whole node.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from sublet_statemachine.admission import Standing, admit
from sublet_statemachine.allowance import Allowance, Commitment
from sublet_statemachine.fraction import Fraction, RefusedError
from sublet_statemachine.modes import State
from sublet_statemachine.placement import by_room, place
from sublet_statemachine.usage import Usage


@dataclass(frozen=True)
class Wish:
    fraction: Fraction  # it needs all of its devices, or else any one GPU
    visible: tuple[str, ...] | None = None  # the GPUs that it keeps to
    user: int | None = None  # None has no allowance to keep to


@dataclass(frozen=True)
class Vacancies:
    standings: Mapping[str, Standing]
    usages: Mapping[str, Usage] = field(default_factory=dict)
    allowance: Allowance = field(default_factory=Allowance)
    commitments: Mapping[int, Commitment] = field(default_factory=dict)  # by user

    @cached_property
    def _by_room(self) -> list[str]:
        return by_room(self.standings, self.usages)

    def gpus_for(self, wish: Wish) -> list[str]:
        """Best first."""
        choices = [uuid for uuid in self._by_room if wish.visible is None or uuid in wish.visible]
        return list(wish.fraction.uuids) or choices

    def grant(self, wish: Wish, kept: Container[str] = ()) -> Fraction:
        """The fraction with its GPUs, or RefusedError. Those `kept` for the line are left out."""
        if wish.user is not None:
            self.allowance.check(wish.fraction, self.commitments.get(wish.user, Commitment()))
        gpus = self.gpus_for(wish)
        placed = self.fit(wish.fraction, gpus)
        if any(uuid in kept for uuid in placed.uuids):
            others = [] if wish.fraction.uuids else [uuid for uuid in gpus if uuid not in kept]
            try:
                return place(wish.fraction, self.standings, others)
            except RefusedError:
                gpu = next(self.standings[uuid].gpu for uuid in placed.uuids if uuid in kept)
                raise RefusedError(
                    f"the room on {gpu} is kept for a command that has been waiting; add --wait "
                    "to join the line"
                ) from None
        return placed

    def fit(self, fraction: Fraction, gpus: Sequence[str]) -> Fraction:
        if not fraction.uuids:
            return place(fraction, self.standings, gpus)
        admit(fraction, self.standings)
        return fraction

    def emptied(self) -> "Vacancies":
        """What this refuses is not worth waiting for."""
        empty = {uuid: Standing(each.gpu, State.IDLE, 0) for uuid, each in self.standings.items()}
        return Vacancies(empty, allowance=self.allowance)


@dataclass(frozen=True)
class Review:
    reasons: list[str]  # why each must wait, as far as the one that need not
    granted: Fraction | None  # for that one
    kept: set[str]


def review(line: Sequence[Wish], vacancies: Vacancies) -> Review:
    commitments = dict(vacancies.commitments)
    reasons: list[str] = []
    ahead: list[set[str]] = []  # the GPUs of each that waits for room
    wanted: set[str] = set()
    kept: set[str] = set()
    for wish in line:
        if wish.user is not None:
            before = commitments.get(wish.user, Commitment())
            commitments[wish.user] = before.plus(wish.fraction)
            try:
                vacancies.allowance.check(wish.fraction, before)
            except RefusedError as refusal:  # it waits for its own user, and holds up nobody else
                reasons.append(_cause(refusal))
                continue
        gpus = vacancies.gpus_for(wish)
        usable = [uuid for uuid in gpus if uuid not in wanted]
        if not usable or (wish.fraction.uuids and usable != gpus):
            count = sum(not theirs.isdisjoint(gpus) for theirs in ahead)
            reasons.append(f"{count} ahead in the line")
        else:
            try:
                return Review(reasons, vacancies.fit(wish.fraction, usable), kept)
            except RefusedError as refusal:
                reasons.append(f"next in line, but {_cause(refusal)}")
            kept.update(wish.fraction.uuids or _nearest(wish, usable, vacancies))
        ahead.append(set(gpus))
        wanted.update(gpus)
    return Review(reasons, None, kept)


def _nearest(wish: Wish, gpus: list[str], vacancies: Vacancies) -> tuple[str, ...]:
    """The roomiest GPU that will admit it once tenants have left."""
    standings = vacancies.standings
    serving = [uuid for uuid in gpus if not standings[uuid].drain_causes]
    try:
        return vacancies.emptied().fit(wish.fraction, serving).uuids
    except RefusedError:
        return ()


def _cause(refusal: RefusedError) -> str:
    """Of the best GPU only, and without the remedy, which is to wait."""
    return str(refusal).partition("; ")[0]
