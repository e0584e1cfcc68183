import pytest

from sublet_statemachine.allowance import MOST_TENANTS, Allowance, Commitment
from sublet_statemachine.fraction import Compute, RefusedError
from sublet_statemachine.modes import DrainCause, State
from sublet_statemachine.waiting import Vacancies, Wish, review
from support import GIB
from support.standings import fraction, standing

NODE = standing(0, requested=12 * GIB) | standing(1, requested=10 * GIB)


def wish(gib, *devices, visible=None, user=None):
    return Wish(fraction(gib * GIB, devices=devices), visible, user)


def test_a_small_wish_does_not_pass_a_large_one_in_the_line():
    verdict = review([wish(12), wish(1), wish(1, "GPU-0")], Vacancies(NODE))
    assert not verdict.granted
    assert verdict.reasons[0].startswith("next in line, but overcommitted: GPU 1 has 16Gi")
    assert verdict.reasons[1:] == ["1 ahead in the line", "2 ahead in the line"]


def test_a_wish_is_served_on_a_gpu_that_nobody_before_it_could_use():
    verdict = review([wish(12, visible=("GPU-1",)), wish(1)], Vacancies(NODE))
    assert (len(verdict.reasons), verdict.granted.devices) == (1, ("GPU-0",))


def test_a_command_that_does_not_wait_is_kept_off_the_gpu_that_the_line_is_nearest_to():
    vacancies = Vacancies(NODE)
    kept = review([wish(12)], vacancies).kept
    assert vacancies.grant(wish(1), kept).devices == ("GPU-0",)
    for refused in (wish(5), wish(1, "GPU-1")):
        with pytest.raises(RefusedError, match="GPU 1 is kept"):
            vacancies.grant(refused, kept)


def test_a_drained_gpu_is_not_the_one_that_is_kept():
    node = NODE | standing(1, State.DRAINING, drain_causes=[DrainCause.OPERATOR])
    assert review([wish(12)], Vacancies(node)).kept == {"GPU-0"}


def test_who_waits_for_their_own_allowance_holds_up_nobody_else():
    vacancies = Vacancies(NODE, {}, Allowance(12 * GIB), {7: Commitment(1, 10 * GIB)})
    verdict = review([wish(8, user=7), wish(1, user=7), wish(2, user=8)], vacancies)
    assert all("allowance" in reason for reason in verdict.reasons) and not verdict.kept
    assert verdict.granted.request == 2 * GIB


@pytest.mark.parametrize(
    ("asked", "before", "cause"),
    [
        (fraction(3 * GIB, devices=("GPU-0", "GPU-1")), Commitment(1, 3 * GIB), "come to 9Gi"),
        (fraction(GIB, compute=Compute(30)), Commitment(compute_request=30), "come to 60%"),
        (fraction(GIB), Commitment(MOST_TENANTS), "128 tenants"),
    ],
)
def test_an_allowance_counts_all_of_a_users_tenants_and_gpus(asked, before, cause):
    Allowance(8 * GIB, 50).check(asked, Commitment())
    with pytest.raises(RefusedError, match=cause):
        Allowance(8 * GIB, 50).check(asked, before)
