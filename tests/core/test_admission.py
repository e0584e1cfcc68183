from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sublet_statemachine.admission import Share, admit, share_of
from sublet_statemachine.fraction import Compute, Mode, RefusedError
from sublet_statemachine.modes import DrainCause, State
from support import GIB, MIB
from support.standings import fraction, standing
from support.usages import gpu


def portion(size, **terms):
    return fraction(size, request_is_portion=True, limit_is_portion=True, **terms)


@pytest.mark.parametrize(
    ("wanted", "share"),
    [
        (fraction(8 * GIB + 1, 20 * GIB), Share(8 * GIB + 1, 20 * GIB)),
        (portion(8 * GIB), Share(7680 * MIB, 7680 * MIB)),
        (portion(16 * GIB), Share(15 * GIB, 15 * GIB)),
        (portion(1), Share(MIB, MIB)),
        (fraction(8 * GIB, 9 * GIB, request_is_portion=True), Share(7680 * MIB, 9 * GIB)),
        (fraction(8 * GIB, 8 * GIB, limit_is_portion=True), Share(8 * GIB, 8 * GIB)),
    ],
)
def test_a_size_is_exact_and_a_portion_is_of_the_capacity(wanted, share):
    assert admit(wanted, standing()).shares == {"GPU-0": share}


@given(st.integers(GIB, 200 * GIB), st.integers(0, GIB // 2), st.integers(1, 100))
def test_equal_portions_fit_the_capacity_together(total, reserve, count):
    card = gpu(total=total, capacity=total - reserve)
    request = share_of(portion(total // count), card).request
    assert card.capacity - count * (MIB + 2) < count * request <= card.capacity


def test_the_second_half_is_admitted_with_no_warning():
    assert admit(portion(8 * GIB), standing(requested=7680 * MIB)).warnings == ()


@pytest.mark.parametrize(("size", "warned"), [(7 * GIB, 0), (7 * GIB + 1, 1), (8 * GIB, 1)])
def test_requests_between_capacity_and_total_get_a_warning(size, warned):
    warnings = admit(fraction(size), standing(requested=8 * GIB)).warnings
    assert ["exceed its capacity" in warning for warning in warnings] == [True] * warned


@pytest.mark.parametrize(
    ("wanted", "node", "cause"),
    [
        (fraction(GIB, devices=()), standing(), "no assigned device"),
        (fraction(GIB, devices=("GPU-9",)), standing(), "unknown GPU 'GPU-9'; this node has GPU-0"),
        (fraction(GIB, devices=("MIG-1",)), standing(), "is a MIG device"),
        (fraction(GIB), standing(mig=True), "is in MIG mode"),
        (fraction(8 * GIB + 1), standing(requested=8 * GIB), "overcommitted"),
        (fraction(GIB), standing(state=State.SM_SHARING), "mixed modes"),
        (fraction(GIB, mode=Mode.SM_SHARING), standing(state=State.TIME_SLICING), "mixed modes"),
        (fraction(GIB), standing(state=State.DRAINING), "last tenant is still leaving"),
        (
            fraction(GIB),
            standing(0, State.DRAINING, drain_causes=[DrainCause.OPERATOR]),
            "sublet undrain 0",
        ),
        (
            fraction(GIB),
            standing(0, State.DRAINING, drain_causes=[DrainCause.GPU_LOST]),
            "GPU lost",
        ),
    ],
)
def test_a_refusal_names_its_cause(wanted, node, cause):
    with pytest.raises(RefusedError, match=cause):
        admit(wanted, node)


def test_a_gpu_named_twice_counts_once():
    wanted = fraction(9 * GIB, devices=("nvidia.com/gpu=GPU-0", "GPU-0"))
    assert list(admit(wanted, standing()).shares) == ["GPU-0"]


def test_several_gpus_admit_all_or_none():
    wanted = fraction(4 * GIB, devices=("GPU-1", "GPU-0"))
    assert list(admit(wanted, standing(0) | standing(1)).shares) == ["GPU-1", "GPU-0"]
    with pytest.raises(RefusedError, match="overcommitted: GPU 0"):
        admit(wanted, standing(0, requested=13 * GIB) | standing(1))


def test_only_a_tenant_of_the_same_mode_follows_one_whose_memory_is_still_returning():
    [(uuid, emptying)] = standing(state=State.DRAINING).items()
    standings = {uuid: replace(emptying, last_mode=Mode.TIME_SLICING)}
    assert admit(fraction(GIB), standings).shares
    with pytest.raises(RefusedError, match="still leaving, and had the other mode"):
        admit(fraction(GIB, mode=Mode.SM_SHARING), standings)


def test_compute_requests_are_admitted_up_to_the_whole_gpu():
    [(uuid, empty)] = standing().items()
    standings = {uuid: replace(empty, compute_requested=70)}
    assert admit(fraction(GIB, compute=Compute(30)), standings).shares
    with pytest.raises(RefusedError, match="70% of the time of GPU 0 is already guaranteed"):
        admit(fraction(GIB, compute=Compute(31)), standings)
