"""Which GPU a tenant gets when no scheduler has chosen one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sublet_statemachine.admission import Standing, admit
from sublet_statemachine.fraction import Fraction, RefusedError
from sublet_statemachine.sizes import quote
from sublet_statemachine.usage import Gpu, Usage


def by_room(standings: Mapping[str, Standing], usages: Mapping[str, Usage]) -> list[str]:
    """Most room first. Room is what could still be guaranteed, so borrowers only break a tie."""

    def room(uuid: str) -> tuple[int, int]:
        standing, usage = standings[uuid], usages.get(uuid)
        outside = max(0, usage.unattributed - usage.releasing) if usage else 0
        return standing.gpu.capacity - standing.requested - outside, -usage.borrowed if usage else 0

    return sorted(standings, key=room, reverse=True)


def place(fraction: Fraction, standings: Mapping[str, Standing], among: Sequence[str]) -> Fraction:
    """Assigns the first of those GPUs that admits it, preferring one that can guarantee it."""
    admitted, refusals = [], []
    for uuid in among:
        placed = replace(fraction, devices=(uuid,))
        try:
            admitted.append((bool(admit(placed, standings).warnings), placed))
        except RefusedError as refusal:
            refusals.append(str(refusal))
    if not admitted:
        raise RefusedError(". ".join(refusals) or "this node has no GPU")
    return min(admitted, key=lambda choice: choice[0])[1]


def visible(variable: str, gpus: Sequence[Gpu]) -> tuple[str, ...]:
    """The GPUs that CUDA_VISIBLE_DEVICES leaves. As in CUDA, it ends at a name that is no GPU."""
    uuids = []
    for name in map(str.strip, variable.split(",")):
        is_uuid = name.startswith("GPU-")
        named = [
            gpu.uuid
            for gpu in gpus
            if (gpu.uuid.startswith(name) if is_uuid else name == str(gpu.index))
        ]
        if len(named) != 1:
            break
        uuids += named
    if not uuids:
        known = ", ".join(str(gpu.index) for gpu in gpus) or "none"
        raise RefusedError(
            f"CUDA_VISIBLE_DEVICES is {quote(variable)}, which leaves no GPU; unset it, or list "
            f"some of this node's: {known}"
        )
    return tuple(dict.fromkeys(uuids))
