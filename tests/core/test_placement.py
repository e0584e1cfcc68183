import pytest

from sublet_statemachine.fraction import RefusedError
from sublet_statemachine.modes import State
from sublet_statemachine.placement import place
from support import GIB
from support.standings import fraction, standing


@pytest.mark.parametrize(
    ("first", "second", "chosen"),
    [
        ({}, {}, "GPU-0"),
        ({"requested": 13 * GIB}, {}, "GPU-1"),
        ({"state": State.SM_SHARING}, {}, "GPU-1"),
        ({"requested": 12 * GIB}, {}, "GPU-1"),
        ({"requested": 12 * GIB}, {"state": State.DRAINING}, "GPU-0"),
    ],
)
def test_place_takes_the_first_gpu_that_can_keep_the_guarantee(first, second, chosen):
    node = standing(0, **first) | standing(1, **second)
    assert place(fraction(4 * GIB, devices=()), node).devices == (chosen,)


def test_place_gives_the_reason_of_each_gpu():
    node = standing(0, requested=16 * GIB) | standing(1, State.SM_SHARING)
    with pytest.raises(RefusedError, match=r"overcommitted: GPU 0.*mixed modes: GPU 1"):
        place(fraction(GIB), node)
    with pytest.raises(RefusedError, match="no GPU"):
        place(fraction(GIB), {})
