from dataclasses import replace

import pytest

from sublet_statemachine.fraction import Mode
from sublet_statemachine.modes import DrainCause, State
from sublet_statemachine.offers import offer_of
from support import GIB
from support.standings import standing

BOTH, SLICED, SHARED = set(Mode), Mode.TIME_SLICING, Mode.SM_SHARING


def gpu(last_mode=None, **facts):
    [only] = standing(**facts).values()
    return replace(only, last_mode=last_mode)


@pytest.mark.parametrize(
    ("facts", "claimed", "modes", "offered"),
    [
        (gpu(), None, BOTH, "any"),
        (gpu(), None, {SLICED}, "time-slicing"),
        (gpu(), SHARED, BOTH, "sm-sharing"),
        (gpu(), SHARED, {SLICED}, "closed"),
        (gpu(), None, set(), "closed"),
        (gpu(mig=True), None, BOTH, "closed"),
        (gpu(SLICED, state=State.TIME_SLICING), None, BOTH, "time-slicing"),
        (gpu(SLICED, state=State.DRAINING), None, BOTH, "time-slicing"),
        (gpu(SLICED, state=State.DRAINING), SHARED, BOTH, "closed"),
        (gpu(state=State.DRAINING, drain_causes=[DrainCause.OPERATOR]), None, BOTH, "closed"),
    ],
)
def test_a_gpu_is_offered_in_the_modes_that_it_would_admit(facts, claimed, modes, offered):
    offer = offer_of(facts, claimed, modes)
    assert offer.mode == offered
    assert (offer.seats == 1) is (offered == "any")


def test_what_the_scheduler_does_not_know_of_is_not_offered():
    offer = offer_of(gpu(), None, BOTH, unclaimed=(4 * GIB, 30))
    assert (offer.memory, offer.compute) == (11 * GIB, 70)
    assert offer_of(gpu(), None, BOTH, unclaimed=(15 * GIB, 0)).mode == "closed"
