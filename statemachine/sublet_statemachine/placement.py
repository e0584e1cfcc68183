"""Which GPU a tenant gets when no scheduler has chosen one."""

from collections.abc import Mapping
from dataclasses import replace

from sublet_statemachine.admission import Standing, admit
from sublet_statemachine.fraction import Fraction, RefusedError


def place(fraction: Fraction, standings: Mapping[str, Standing]) -> Fraction:
    """Assigns the first GPU that admits the fraction, preferring one that can guarantee it."""
    admitted, refusals = [], []
    for uuid in standings:
        placed = replace(fraction, devices=(uuid,))
        try:
            admitted.append((bool(admit(placed, standings).warnings), placed))
        except RefusedError as refusal:
            refusals.append(str(refusal))
    if not admitted:
        raise RefusedError(". ".join(refusals) or "this node has no GPU")
    return min(admitted, key=lambda choice: choice[0])[1]
