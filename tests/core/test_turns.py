import pytest
from hypothesis import given
from hypothesis import strategies as st

from sublet_statemachine.fraction import Compute
from sublet_statemachine.turns import ROUND_SECONDS, Contender, plan_round


def tenant(name, request=0, gpus="a", urgent=False):
    return Contender(name, Compute(request, urgent=urgent), tuple(gpus))


def percent(seconds):
    return round(100 * seconds / ROUND_SECONDS, 6)


def plan(*contenders, debts=None):
    turns, left = plan_round(contenders, {"a": debts or {}})
    return {
        gpu: [(each.tenant, percent(each.start), percent(each.length)) for each in its]
        for gpu, its in turns.items()
    }, left["a"]


def test_urgent_tenants_go_first_and_one_with_no_request_has_no_turn():
    turns, _ = plan(tenant("x", 50), tenant("y"), tenant("service", 30, urgent=True))
    assert turns == {"a": [("service", 0, 30), ("x", 0, 50)]}


def test_the_turns_of_a_tenant_on_several_gpus_begin_together():
    turns, _ = plan(tenant("one", 60), tenant("x", 40, "ab"), tenant("y", 30, "bc"))
    assert turns == {
        "a": [("x", 0, 40), ("one", 0, 60)],
        "b": [("x", 0, 40), ("y", 40, 30)],
        "c": [("y", 40, 30)],
    }


def test_where_they_cannot_the_requests_are_still_met():
    turns, _ = plan(tenant("x", 50, "ab"), tenant("y", 50, "bc"), tenant("z", 50, "ac"))
    assert turns["c"] == [("y", 50, 50), ("z", 0, 50)]


def test_a_debt_moves_time_to_the_creditor_until_it_is_paid():
    rivals = tenant("x", 70), tenant("y", 30)
    turns, left = plan(*rivals, debts={("y", "x"): 0.1, ("x", "y"): 0.02})
    assert turns["a"] == [("x", 0, 100), ("y", 0, 0)]
    turns, left = plan(*rivals, debts=left)
    assert (turns["a"], left) == ([("x", 0, 80), ("y", 0, 20)], {})


@given(
    st.lists(st.integers(0, 25), min_size=2, max_size=4),
    st.lists(st.floats(0, 1e6), min_size=4, max_size=4),
)
def test_what_one_tenant_says_costs_no_other_its_request(requests, confessions):
    rivals = [tenant(str(number), request) for number, request in enumerate(requests)]
    debts = {("0", str(number)): debt for number, debt in enumerate(confessions)}
    turns = plan(*rivals, debts=debts)[0]["a"]
    assert sum(length for *_, length in turns) <= 100 + 1e-4
    for name, _, length in turns:
        assert length <= requests[0] if name == "0" else length >= requests[int(name)]
    spare = (100 - sum(requests)) / len(requests)
    gained = sum(length - requests[int(name)] for name, _, length in turns if name != "0")
    assert gained == pytest.approx(min(gained, requests[0] or spare), abs=1e-4)
