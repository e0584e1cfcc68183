from dataclasses import replace

import pytest

from sublet_statemachine.actions import Claim, Deny, Reclaim, Retry, Terminate, Withhold
from sublet_statemachine.agenda import Work
from sublet_statemachine.claims import MAX_RETRIES
from sublet_statemachine.usage import FRESH_SECONDS, RETURN_SECONDS, Unlisted
from support import GIB
from support.usages import (
    NOW,
    POLICY,
    claim,
    decided,
    ending,
    holding,
    losses,
    of_kind,
    process,
    usage,
)

OWNER, OTHER = holding("owner", 8), holding("other", 4)


def outcomes(*facts):
    """For each claim: "retry", "wait", the victims' losses, or the reason for its denial."""
    decision = decided(*facts)
    found = {each.claim.id: losses(each.choice) for each in of_kind(Reclaim, decision)}
    found |= {each.claim.id: "retry" for each in of_kind(Retry, decision)}
    found |= {each.claim.id: each.reason for each in of_kind(Deny, decision)}
    return [found.get(each.id, "wait") for each in facts if isinstance(each, Claim)]


def denial(*facts):
    [action] = decided(*facts).actions
    assert isinstance(action, Deny)
    return action


def test_a_claim_that_fits_is_retried():
    assert outcomes(usage(4.25, OWNER, holding("a", 1, 11.75)), claim(4)) == ["retry"]


def test_only_the_shortfall_is_reclaimed():
    node = usage(3, OWNER, holding("a", 1, 2), holding("b", 1, 11, priority=1))
    assert outcomes(node, claim(4.75)) == [{"a": [2]}]


@pytest.mark.parametrize(
    "node",
    [
        usage(1, OWNER, holding("a", 1, ending(5)), holding("b", 1, 10)),
        usage(1, OWNER, holding("b", 1, 10), releasing=5),
    ],
)
def test_memory_on_its_way_back_is_waited_for(node):
    assert outcomes(node, claim(5.75)) == ["wait"]
    assert outcomes(node, claim(7)) == [{"b": [10]}]
    assert "did not come back in time" in denial(node, claim(6, deadline=NOW)).reason


def test_a_victim_that_is_stuck_is_replaced():
    node = usage(1, OWNER, holding("a", 1, ending(5, stuck=True)), holding("b", 1, 10))
    assert outcomes(node, claim(6)) == [{"b": [10]}]


def test_nobody_is_harmed_for_a_claim_that_cannot_be_covered():
    denied = denial(usage(1, OWNER, holding("a", 1, 3)), claim(8))
    assert denied.breaks_guarantee
    assert "7Gi short" in denied.reason and "12Gi is held outside of any tenant" in denied.reason


def test_nobody_is_harmed_for_a_claim_that_is_out_of_time():
    assert denial(usage(0, OWNER, holding("a", 1, 16)), claim(4, deadline=NOW)).breaks_guarantee


@pytest.mark.parametrize("node", [None, usage(0, OWNER, holding("a", 1, 16), age=1.01)])
def test_without_fresh_figures_a_claim_gets_a_try_now_and_one_at_its_deadline(node):
    assert FRESH_SECONDS == 1
    assert outcomes(node, claim(4)) == ["retry"]
    assert outcomes(node, claim(4, retries=1)) == ["wait"]
    assert outcomes(node, claim(4, retries=1, deadline=NOW)) == ["retry"]
    last = claim(4, retries=2, deadline=NOW, asked_at=NOW)
    assert "nobody was harmed" in denial(node, last).reason


@pytest.mark.parametrize("figures", [{"age": 0.5}, {"shows_exits": False}])
def test_a_claim_is_judged_only_on_a_close_look_that_is_newer_than_itself(figures):
    decision = decided(usage(0, OWNER, holding("a", 1, 16), **figures), claim(4, asked_at=NOW))
    assert (decision.actions, decision.looks) == ([], {"GPU-0": 0})


@pytest.mark.parametrize(("holds", "free"), [(8, 0), (9, 0), (7, 1)])
def test_borrowing_causes_no_reclaim(holds, free):
    denied = denial(usage(free, holding("owner", 8, holds), holding("a", 1, 7)), claim(2))
    assert "raise the request" in denied.reason and not denied.breaks_guarantee


def test_a_whole_request_can_be_claimed_on_top_of_a_context():
    node = usage(0, holding("owner", 8, 0.5), holding("a", 1, 15.5))
    assert outcomes(node, claim(8)) == [{"a": [15.5]}]


def test_claims_of_one_tenant_share_its_request():
    node = usage(0, OWNER, holding("a", 1, 9), holding("b", 1, 7))
    first, second = outcomes(node, claim(8), claim(8))
    assert first == {"a": [9]} and "raise the request" in second


def test_a_later_claim_does_not_take_what_an_earlier_one_waits_for():
    node = usage(3, OWNER, OTHER, holding("a", 1, ending(9)))
    assert outcomes(node, claim(6), claim(1, "other")) == ["wait", "wait"]


def test_claims_share_a_victim_when_it_frees_enough_and_never_count_it_twice():
    node = usage(0, OWNER, OTHER, holding("a", 1, 9), holding("b", 1, 7))
    assert outcomes(node, claim(6), claim(2.75, "other")) == [{"a": [9]}, "wait"]
    assert outcomes(node, claim(6), claim(4, "other")) == [{"a": [9]}, {"b": [7]}]


def test_a_retry_under_way_keeps_its_memory_and_costs_no_victim():
    node = usage(4.25, OWNER, OTHER, holding("a", 1, 11.75))
    assert outcomes(node, claim(4, retrying=True), claim(4, "other")) == ["wait", "wait"]


def test_a_failed_retry_widens_the_guess():
    node = usage(4.25, OWNER, holding("a", 1, 11.75))
    assert outcomes(node, claim(4, retries=1)) == [{"a": [11.75]}]
    assert outcomes(usage(4, OWNER), claim(4, retries=1)) == ["retry"]
    assert "keeps refusing" in denial(usage(9, OWNER), claim(4, retries=MAX_RETRIES)).reason


@pytest.mark.parametrize("retrying", [False, True])
def test_no_more_is_set_aside_for_a_claim_than_its_unused_request(retrying):
    node = usage(8, holding("owner", 8, 7), OTHER)
    assert outcomes(node, claim(8, retrying=retrying), claim(4, "other"))[1] == "retry"


def test_a_jump_in_unlisted_memory_counts_as_coming_back_for_a_while():
    usual = Unlisted().after(GIB, NOW)
    assert usual.releasing(GIB) == 0
    assert usual.after(5 * GIB, NOW + RETURN_SECONDS).releasing(5 * GIB) == 4 * GIB
    assert usual.after(5 * GIB, NOW + RETURN_SECONDS + 1).releasing(5 * GIB) == 0


def test_the_headroom_is_taken_back_too_if_anything_is_borrowed():
    assert outcomes(usage(4, OWNER, holding("a", 1, 12)), claim(3.9)) == [{"a": [12]}]
    assert outcomes(usage(4, OWNER, holding("a", 12, 12)), claim(3.9)) == ["retry"]
    assert outcomes(usage(4, OWNER, holding("a", 12, 6), releasing=6), claim(3.9)) == ["retry"]


def test_borrowers_do_not_pay_for_headroom_that_an_outsider_has_taken():
    borrowers = holding("a", 0.1, 0.25), holding("b", 0.1, 0.25)
    assert outcomes(usage(0, OWNER, *borrowers), claim(0.1)) == [{"a": [0.25]}]


def test_while_paused_victims_are_named_and_only_what_fits_is_tried():
    node, paused = usage(4, OWNER, holding("a", 1, 12)), replace(POLICY, harmless=True)
    for gib, answer in ((3.9, Retry), (5, Deny)):
        actions = decided(node, claim(gib), policy=paused).actions
        assert list(map(type, actions)) == [Reclaim, Withhold, answer]


def test_a_gpu_is_frozen_only_for_a_claim_that_has_had_to_wait():
    assert not decided(usage(9, OWNER), claim(4)).frozen_until
    assert list(decided(usage(0, OWNER, holding("a", 1, 16)), claim(4)).frozen_until) == ["GPU-0"]
    assert not decided(usage(0, OWNER, holding("a", 1, 16))).frozen_until


def test_a_deed_in_flight_is_counted_on_and_not_repeated():
    node, waiting = usage(0, OWNER, holding("a", 1, 9), holding("b", 1, 7)), claim(6)
    [deed] = of_kind(Terminate, decided(node, waiting))
    assert outcomes(node, waiting, Work(deed)) == ["wait"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_victim_that_frees_two_gpus_spares_one_that_frees_only_the_second(order):
    first = usage(6, OWNER, holding("wide", 1, process(10, pid=7)))
    second = usage(
        5, OWNER, holding("wide", 1, process(5, pid=7)), holding("narrow", 1, 6), index=1
    )
    deeds = of_kind(Terminate, decided(first, second, *[claim(8), claim(8, index=1)][::order]))
    assert [deed.pids for deed in deeds] == [(7,)]
