import pytest

from sublet_statemachine.fraction import RefusedError
from sublet_statemachine.modes import State
from sublet_statemachine.placement import by_room, place, visible
from sublet_statemachine.usage import Holding, Process, Usage
from support import GIB
from support.standings import fraction, standing


@pytest.mark.parametrize(
    ("first", "second", "chosen"),
    [
        ({}, {}, "GPU-0"),
        ({"requested": GIB}, {}, "GPU-1"),
        ({"requested": GIB}, {"requested": 2 * GIB}, "GPU-0"),
        ({"state": State.SM_SHARING}, {"requested": GIB}, "GPU-1"),
        ({"requested": 12 * GIB}, {"state": State.DRAINING}, "GPU-0"),
    ],
)
def test_place_takes_the_roomiest_gpu_that_admits_it(first, second, chosen):
    node = standing(0, **first) | standing(1, **second)
    assert place(fraction(4 * GIB, devices=()), node, by_room(node, {})).devices == (chosen,)


def test_what_no_tenant_holds_is_no_room_and_what_is_borrowed_only_breaks_a_tie():
    node = standing(0, requested=GIB) | standing(1, requested=GIB) | standing(2, requested=2 * GIB)
    gpu = node["GPU-0"].gpu
    borrower = Holding("a", "a", GIB, 15 * GIB, 15 * GIB, 0, (Process(1, 10 * GIB),))
    lent, taken = Usage(gpu, 0, 5 * GIB, {"a": borrower}), Usage(gpu, 0, 5 * GIB)
    assert by_room(node, {"GPU-0": lent}) == ["GPU-1", "GPU-0", "GPU-2"]
    assert by_room(node, {"GPU-0": taken}) == ["GPU-1", "GPU-2", "GPU-0"]


def test_place_gives_the_reason_of_each_gpu():
    node = standing(0, requested=16 * GIB) | standing(1, State.SM_SHARING)
    with pytest.raises(RefusedError, match=r"overcommitted: GPU 0.*mixed modes: GPU 1"):
        place(fraction(GIB), node, list(node))
    with pytest.raises(RefusedError, match="no GPU"):
        place(fraction(GIB), {}, [])


GPUS = [standing(index)[f"GPU-{index}"].gpu for index in range(3)]


@pytest.mark.parametrize(
    ("variable", "indexes"), [("2, 0", "20"), ("GPU-1,1,", "1"), ("1,-1,2", "1"), ("0,7,1", "0")]
)
def test_visible_devices_are_read_as_cuda_reads_them(variable, indexes):
    assert visible(variable, GPUS) == tuple(f"GPU-{index}" for index in indexes)


@pytest.mark.parametrize("variable", ["", "-1", "3", "GPU-", "all"])
def test_visible_devices_that_leave_no_gpu_are_refused(variable):
    with pytest.raises(RefusedError, match="leaves no GPU"):
        visible(variable, GPUS)
