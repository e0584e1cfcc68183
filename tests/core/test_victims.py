import pytest
from hypothesis import given
from hypothesis import strategies as st

from sublet_statemachine.fraction import OnReclaim
from sublet_statemachine.victims import choose, rank
from support import GIB
from support.usages import ending, holding, losses, process, spiller


def test_borrowers_are_ranked_by_priority_then_by_what_they_borrow():
    holdings = [
        holding("unknown", 1, 9, priority=None),
        holding("high", 1, 9, priority=5),
        holding("modest", 6, 7),
        holding("greedy-b", 1, 4),
        holding("greedy-a", 1, 4),
        holding("low", 1, 2, priority=-1),
        holding("within", 4, 4, priority=-9),
    ]
    order = ["low", "greedy-a", "greedy-b", "modest", "high", "unknown"]
    assert [each.name for each in rank(holdings)] == order


CASES = {
    "one is enough": ([holding("a", 1, 5), holding("b", 1, 4)], 5, {"a": [5]}),
    "both are needed": ([holding("a", 1, 5), holding("b", 1, 4)], 6, {"a": [5], "b": [4]}),
    "all are too little": ([holding("a", 1, 5), holding("b", 4, 4)], 6, {}),
    "a later one makes the first needless": (
        [holding("a", 1, 2), holding("b", 1, 6, priority=1)],
        5,
        {"b": [6]},
    ),
    "the higher priority is dropped first": (
        [holding("a", 1, 2), holding("b", 1, 2, priority=1), holding("c", 1, 4, priority=2)],
        6,
        {"a": [2], "c": [4]},
    ),
    "the smallest that is enough goes": ([holding("a", 1, 1, 6, 4)], 3, {"a": [4]}),
    "two small ones lose less than a large one": ([holding("a", 1, 8, 2, 2)], 3, {"a": [2, 2]}),
    "the least that will do": ([holding("a", 1, 3, 1, 4)], 5, {"a": [4, 1]}),
    "a command's first process is like any": (
        [holding("a", 1, process(2, pid=1), 6, first_pid=1)],
        2,
        {"a": [2]},
    ),
    "a container would end with its first": (
        [holding("a", 1, process(2, pid=1), 6, first_pid=1, is_container=True)],
        2,
        {"a": [6]},
    ),
    "a suspended first one would hold the rest up": (
        [holding("a", 1, process(2, pid=1), 6, first_pid=1, on_reclaim=OnReclaim.SUSPEND)],
        2,
        {"a": [6]},
    ),
    "no more once within the request": ([holding("a", 4, 3, 3)], 5, {}),
    "what the driver added is not borrowed": ([holding("a", 4, 4.1, limit=4)], 1, {}),
    "a lowered limit protects nobody": ([holding("a", 4, 6, limit=4, ceiling=8)], 1, {"a": [6]}),
    "what is leaving is not borrowed": ([holding("a", 4, 3, ending(5))], 1, {}),
    "nothing is expected of a stuck process": (
        [holding("a", 1, 2, ending(5, stuck=True))],
        3,
        {},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_who_loses_what(case):
    holdings, shortfall, expected = CASES[case]
    assert losses(choose(holdings, shortfall * GIB)) == expected


def test_everyone_who_is_spared_is_given_a_reason():
    holdings = [holding(name, 1, size, priority=size) for name, size in enumerate([1, 2, 6, 7])]

    def reasons(shortfall):
        return [why for _, why in choose(holdings, shortfall * GIB).passed_over]

    assert reasons(5) == [
        "within its request",
        "the other victims free enough",
        "others come first and free enough",
    ]
    assert reasons(99) == ["within its request", *["all borrowers together hold too little"] * 3]


sizes = st.integers(1, 6)
tenants = st.lists(st.tuples(sizes, st.lists(sizes, max_size=4), st.none() | sizes), max_size=6)


@given(tenants, st.integers(1, 30))
def test_a_choice_is_enough_has_no_needless_process_and_is_repeatable(tenants, gib):
    holdings = [
        holding(str(index), request, *used, priority=priority, limit=99)
        for index, (request, used, priority) in enumerate(tenants)
    ]
    choice = choose(holdings, gib * GIB)
    assert losses(choice) == losses(choose(reversed(holdings), gib * GIB))
    if sum(max(0, sum(used) - request) for request, used, _ in tenants) >= gib:
        assert choice.victims
    for victim in choice.victims:
        last = victim.processes[-1].used
        assert choice.frees - last < gib * GIB <= choice.frees
        assert victim.holding.kept - victim.frees + last > victim.holding.request


@given(st.lists(st.tuples(sizes, sizes, st.integers(0, 6)), max_size=5), st.integers(1, 20))
def test_spilling_takes_only_what_is_borrowed_and_fails_no_claim(tenants, gib):
    whole = [holding(str(index), *tenant[:2]) for index, tenant in enumerate(tenants)]
    spilling = [spiller(str(index), *tenant) for index, tenant in enumerate(tenants)]
    choice = choose(spilling, gib * GIB)
    assert (choice.frees >= gib * GIB) == bool(choose(whole, gib * GIB).victims)
    is_enough_borrowed = sum(each.borrowed for each in spilling) >= gib * GIB
    for victim in choice.victims:
        assert victim.spill <= victim.holding.spillable
        assert victim.spill <= victim.holding.borrowed or not is_enough_borrowed


def test_a_borrower_spills_into_its_request_before_it_goes_whole():
    [victim] = choose([spiller("a", 2, 6)], 5 * GIB).victims
    assert (victim.spill, victim.processes) == (5 * GIB, ())
