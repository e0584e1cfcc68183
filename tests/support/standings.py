"""GPUs and fractions as admission sees them."""

from sublet_statemachine.admission import Standing
from sublet_statemachine.fraction import Fraction
from sublet_statemachine.modes import State
from support import GIB
from support.usages import gpu


def standing(index=0, state=State.IDLE, requested=0, drain_causes=(), mig=False):
    """A GPU of 16Gi, of which the driver keeps 1Gi."""
    card = gpu(index, capacity=15 * GIB, mig=mig)
    return {card.uuid: Standing(card, state, requested, frozenset(drain_causes))}


def fraction(request, limit=None, devices=("GPU-0",), **terms):
    return Fraction(request, limit or request, devices=devices, **terms)
