from sublet_statemachine.ledger import Gpu, Holding, Ledger, Process
from sublet_statemachine.returns import Parked, next_return, spills_to_expect
from sublet_statemachine.sizes import GIB
from sublet_statemachine.victims import choose

GPU = Gpu("a", 0, "test", 80 * GIB, 80 * GIB)
NOW = 1000


def holding(name, request, used, spillable=0, priority=0):
    processes = (Process(hash(name), used * GIB),) if used else ()
    sizes = (request * GIB, 80 * GIB, 80 * GIB)
    return Holding(name, name, *sizes, priority, processes, spillable * GIB)


def parked(name, size, priority=0, since=0, divisible=False, suspensions=1):
    return Parked(name, priority, 1, since, {"a": size * GIB}, divisible, suspensions)


def chosen(candidates, free, claimed_at=0, holdings=(), measured_at=NOW):
    ledgers = {"a": Ledger(GPU, measured_at, free * GIB, holdings)}
    return next_return(candidates, ledgers, {"a": claimed_at}, delay=5, now=NOW)


def test_the_highest_priority_returns_first_then_the_longest_wait():
    low, late, early = parked("low", 1), parked("late", 1, 9, since=20), parked("early", 1, 9, 10)
    assert chosen([low, late, early], free=10).parked is early
    assert chosen([low, late], free=10).parked is late


def test_a_suspended_process_needs_room_for_all_of_it_and_a_margin():
    assert chosen([parked("x", 10)], free=10) is None
    assert chosen([parked("x", 10)], free=11).sizes == {"a": 10 * GIB}
    assert chosen([parked("x", 10)], free=11, measured_at=NOW - 5) is None


def test_spilled_memory_returns_in_part():
    assert chosen([parked("x", 10, divisible=True)], free=4).sizes == {"a": 3.5 * GIB}


def test_the_rest_after_a_claim_doubles_with_each_suspension():
    assert chosen([parked("x", 1)], free=10, claimed_at=NOW - 4) is None
    assert chosen([parked("x", 1)], free=10, claimed_at=NOW - 6)
    assert chosen([parked("x", 1, suspensions=3)], free=10, claimed_at=NOW - 19) is None
    assert chosen([parked("x", 1, suspensions=3)], free=10, claimed_at=NOW - 21)


def test_only_what_is_within_the_request_may_claim_its_way_back():
    assert chosen([parked("x", 5)], free=0, holdings=(holding("x", 8, 2),)).by_claim
    assert chosen([parked("x", 5)], free=0, holdings=(holding("x", 8, 4),)) is None


def test_a_spill_takes_only_borrowed_bytes_and_only_as_many_as_needed():
    first, second = holding("first", 10, 14, 14), holding("second", 10, 40, 40, priority=1)
    victims = choose([first, second], 10 * GIB).victims
    assert [(each.spill, each.processes) for each in victims] == [(4 * GIB, ()), (6 * GIB, ())]


def test_a_tenant_with_too_little_to_spill_gives_up_a_process():
    [victim] = choose([holding("x", 10, 40, spillable=3)], 10 * GIB).victims
    assert (victim.spill, victim.frees) == (0, 40 * GIB)


def test_host_memory_is_expected_only_for_requests_at_risk():
    borrower = holding("borrower", 10, 60, 60)
    assert spills_to_expect(Ledger(GPU, NOW, 20 * GIB, (borrower, holding("owner", 20, 0)))) == {}
    at_risk = Ledger(GPU, NOW, 20 * GIB, (borrower, holding("owner", 28, 0)))
    assert spills_to_expect(at_risk) == {"borrower": 8 * GIB}
