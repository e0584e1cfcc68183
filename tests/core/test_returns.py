from dataclasses import replace

import pytest

from sublet_statemachine.actions import (
    Close,
    Deed,
    Deny,
    Open,
    Resume,
    Return,
    Settle,
    Swap,
    Terminate,
)
from sublet_statemachine.agenda import Past
from sublet_statemachine.snapshot import Suspension
from sublet_statemachine.usage import Account
from support import GIB
from support.usages import NOW, POLICY, claim, decided, holding, of_kind, process, spiller, usage


def suspended(name, gib, priority=0, since=0, index=0, **fields):
    return Suspension(name, priority, hash(name), {f"GPU-{index}": gib * GIB}, since, **fields)


def opened(*suspensions, free, request=0.5, used=(), age=0, **agenda):
    holdings = [holding(each.tenant, request, *used) for each in suspensions]
    decision = decided(usage(free, *holdings, age=age), suspensions=suspensions, **agenda)
    return [action.claim for action in of_kind(Open, decision)]


def test_the_highest_priority_returns_first_then_the_longest_wait():
    low, late, early = suspended("low", 1), suspended("late", 1, 9, 20), suspended("early", 1, 9)
    assert [each.tenant for each in opened(low, late, early, free=10)] == ["early"]
    assert [each.tenant for each in opened(low, late, free=10)] == ["late"]


def test_a_suspended_process_needs_room_for_all_of_it_and_a_margin():
    assert not opened(suspended("x", 10), free=10)
    assert [each.size for each in opened(suspended("x", 10), free=11)] == [10 * GIB]
    assert not opened(suspended("x", 10), free=11, age=5)


@pytest.mark.parametrize(("suspensions", "rest"), [(1, 5), (3, 20)])
def test_the_rest_after_a_claim_doubles_with_each_suspension(suspensions, rest):
    facts = {"free": 10, "pasts": {"x": Past(suspended_at=[NOW - 99] * suspensions)}}
    assert not opened(suspended("x", 1), claimed_at={"GPU-0": NOW - rest + 1}, **facts)
    assert opened(suspended("x", 1), claimed_at={"GPU-0": NOW - rest - 1}, **facts)


def test_only_what_is_within_the_request_may_claim_its_way_back():
    [within] = opened(suspended("x", 5), free=0, request=8, used=[3])
    assert within.is_entitled
    assert not opened(suspended("x", 5), free=0, request=8, used=[4])


def returning(name="x", **fields):
    return claim(5, name, returning=hash(name), margin=GIB // 2, **fields)


def test_a_resume_waits_for_calls_under_way_and_keeps_its_gpu_frozen():
    busy = holding("y", 4, process(1, pid=1), accounts={1: Account(in_call=True)})
    facts = {"suspensions": [suspended("x", 5)]}
    waiting = decided(usage(9, holding("x", 8), busy), returning(opened_at=NOW), **facts)
    assert not waiting.actions and waiting.frozen_until
    still = decided(usage(9, holding("x", 8)), returning(), **facts)
    [resume] = of_kind(Resume, still)
    assert still.frozen_until == {"GPU-0": resume.deadline}


def test_new_allocations_come_before_parked_memory():
    node = usage(6, holding("x", 8), holding("y", 8, 8))
    decision = decided(node, returning(), claim(4, "x"), suspensions=[suspended("x", 5)])
    assert [each.claim.returning for each in of_kind(Deny, decision)] == [hash("x")]


def test_the_claim_of_a_tenant_that_has_left_is_closed_and_freezes_nothing():
    decision = decided(usage(0, holding("y", 1, 16)), returning())
    assert list(map(type, decision.actions)) == [Close] and not decision.frozen_until


def test_a_process_that_cannot_return_holds_up_none_on_another_gpu():
    stuck, free = usage(0, holding("x", 8)), usage(16, holding("y", 1), index=1)
    suspensions = [suspended("x", 5, priority=9), suspended("y", 5, index=1)]
    decision = decided(stuck, free, returning(), suspensions=suspensions)
    assert [each.claim.tenant for each in of_kind(Open, decision)] == ["y"]


@pytest.mark.parametrize(
    ("facts", "deed"),
    [
        ({"in_transit": True}, Settle),
        ({"is_deleted": True}, Terminate),
    ],
)
def test_no_suspension_is_left_unattended(facts, deed):
    decision = decided(usage(0, holding("x", 1)), suspensions=[suspended("x", 5, **facts)])
    assert list(map(type, of_kind(Deed, decision))) == [deed]


def test_a_suspended_process_is_ended_for_having_waited_only_where_a_timeout_is_set():
    full, waiting = usage(0, holding("x", 1)), [suspended("x", 5, since=-9e9)]
    assert not of_kind(Deed, decided(full, suspensions=waiting))
    impatient = replace(POLICY, suspend_timeout=3600)
    assert of_kind(Terminate, decided(full, suspensions=waiting, policy=impatient))


def test_spilled_memory_returns_in_part_and_its_room_is_not_lent_meanwhile():
    decision = decided(usage(4, spiller("x", 1, 1, spilled=10)))
    assert [each.size for each in of_kind(Return, decision)] == [3.5 * GIB]
    assert decision.unlent == {"GPU-0": 3.5 * GIB} and not decision.frozen_until


def test_nothing_returns_for_a_tenant_that_only_pretends_to_be_parked():
    liar = spiller("x", 1, 1, spilled=1)
    accounts = {pid: replace(each, spilled=0, held=GIB) for pid, each in liar.accounts.items()}
    assert not decided(usage(4, replace(liar, accounts=accounts))).actions


def test_spilled_memory_claims_as_much_as_the_request_has_room_for():
    decision = decided(usage(0, spiller("x", 3, 1, spilled=10), holding("y", 1, 15)))
    assert [each.claim.size for each in of_kind(Open, decision)] == [2 * GIB]


def test_hot_memory_is_swapped_in_only_between_claims_and_after_a_rest():
    borrower = spiller("x", 1, 12, spilled=6, misplaced=5)
    node = usage(0, borrower, holding("owner", 8, 4))
    assert [each.size for each in of_kind(Swap, decided(node))] == [2 * GIB]
    assert not of_kind(Swap, decided(node, claim(1)))
    assert not of_kind(Swap, decided(node, pasts={"x": Past(swapped_at=NOW - 1)}))
    assert not of_kind(Swap, decided(usage(0, spiller("x", 1, 12, spilled=6))))


def test_a_process_that_has_spilled_on_two_gpus_returns_to_one_at_a_time():
    borrower = spiller("x", 1, 1, spilled=2)
    assert len(of_kind(Return, decided(usage(8, borrower), usage(8, borrower, index=1)))) == 1
