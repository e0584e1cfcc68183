import pytest

from sublet_statemachine.claims import MAX_RETRIES, Claim, Deny, Reclaim, Retry, decide
from sublet_statemachine.ledger import FRESH_SECONDS, RETURN_SECONDS, Ledger, Life, Unlisted
from support import GIB
from support.ledgers import gpu, holding, losses, process

NOW, DEADLINE = 100, 130
OWNER, OTHER = holding("owner", 8), holding("other", 4)


def claim(gib, tenant="owner", **fields):
    return Claim(0, tenant, int(gib * GIB), **{"deadline": DEADLINE} | fields)


def ledger(free, *holdings, returning=0, age=0):
    return Ledger(gpu(), NOW - age, int(free * GIB), holdings, returning * GIB)


def outcomes(ledger, *claims):
    """For each claim: "retry", "wait", the victims' losses, or the reason for its denial."""
    decisions = {id(decision.claim): decision for decision in decide(ledger, claims, NOW)}

    def outcome(decision):
        match decision:
            case Retry():
                return "retry"
            case Reclaim():
                return losses(decision.choice)
            case Deny():
                return decision.reason
        return "wait"

    return [outcome(decisions.get(id(each))) for each in claims]


def denial(ledger, claim):
    [decision] = decide(ledger, [claim], NOW)
    assert isinstance(decision, Deny)
    return decision


def test_a_claim_that_fits_is_retried():
    assert outcomes(ledger(4, OWNER, holding("a", 1, 12)), claim(4)) == ["retry"]


def test_only_the_shortfall_is_reclaimed():
    node = ledger(3, OWNER, holding("a", 1, 2), holding("b", 1, 11, priority=1))
    assert outcomes(node, claim(5)) == [{"a": [2]}]


@pytest.mark.parametrize(
    "node",
    [
        ledger(1, OWNER, holding("a", 1, process(5, life=Life.LEAVING)), holding("b", 1, 10)),
        ledger(1, OWNER, holding("b", 1, 10), returning=5),
    ],
)
def test_memory_on_its_way_back_is_waited_for(node):
    assert outcomes(node, claim(6)) == ["wait"]
    assert outcomes(node, claim(7)) == [{"b": [10]}]
    assert "did not come back in time" in denial(node, claim(6, deadline=NOW)).reason


def test_a_victim_that_is_stuck_is_replaced():
    node = ledger(1, OWNER, holding("a", 1, process(5, life=Life.STUCK)), holding("b", 1, 10))
    assert outcomes(node, claim(6)) == [{"b": [10]}]


def test_nobody_is_harmed_for_a_claim_that_cannot_be_covered():
    denied = denial(ledger(1, OWNER, holding("a", 1, 3)), claim(8))
    assert denied.breaks_guarantee
    assert "7Gi short" in denied.reason and "12Gi is held outside of any tenant" in denied.reason


def test_nobody_is_harmed_for_a_claim_that_is_out_of_time():
    assert denial(ledger(0, OWNER, holding("a", 1, 16)), claim(4, deadline=NOW)).breaks_guarantee


@pytest.mark.parametrize("node", [None, ledger(0, OWNER, holding("a", 1, 16), age=1.01)])
def test_without_fresh_figures_a_claim_waits_until_its_deadline_and_gets_one_try(node):
    assert FRESH_SECONDS == 1
    assert outcomes(node, claim(4)) == ["wait"]
    assert outcomes(node, claim(4, deadline=NOW)) == ["retry"]
    assert "nobody was harmed" in denial(node, claim(4, deadline=NOW, retries=1)).reason


@pytest.mark.parametrize(("holds", "free"), [(8, 0), (9, 0), (7, 1)])
def test_borrowing_causes_no_reclaim(holds, free):
    denied = denial(ledger(free, holding("owner", 8, holds), holding("a", 1, 7)), claim(2))
    assert "raise the request" in denied.reason and not denied.breaks_guarantee


def test_a_whole_request_can_be_claimed_on_top_of_a_context():
    node = ledger(0, holding("owner", 8, 0.5), holding("a", 1, 15.5))
    assert outcomes(node, claim(8)) == [{"a": [15.5]}]


def test_claims_of_one_tenant_share_its_request():
    node = ledger(0, OWNER, holding("a", 1, 8), holding("b", 1, 8))
    first, second = outcomes(node, claim(8), claim(8))
    assert first == {"a": [8]} and "raise the request" in second


def test_a_later_claim_does_not_take_what_an_earlier_one_waits_for():
    node = ledger(3, OWNER, OTHER, holding("a", 1, process(9, life=Life.LEAVING)))
    assert outcomes(node, claim(6), claim(1, "other")) == ["wait", "wait"]


def test_claims_share_a_victim_when_it_frees_enough_and_never_count_it_twice():
    node = ledger(0, OWNER, OTHER, holding("a", 1, 9), holding("b", 1, 7))
    assert outcomes(node, claim(6), claim(3, "other")) == [{"a": [9]}, "wait"]
    assert outcomes(node, claim(6), claim(4, "other")) == [{"a": [9]}, {"b": [7]}]


def test_a_retry_under_way_keeps_its_memory_and_costs_no_victim():
    node = ledger(4, OWNER, OTHER, holding("a", 1, 12))
    assert outcomes(node, claim(4, retrying=True), claim(4, "other")) == ["wait", "wait"]


def test_a_failed_retry_widens_the_guess():
    assert outcomes(ledger(4, OWNER, holding("a", 1, 12)), claim(4, retries=1)) == [{"a": [12]}]
    assert outcomes(ledger(4, OWNER), claim(4, retries=1)) == ["retry"]
    assert "keeps refusing" in denial(ledger(9, OWNER), claim(4, retries=MAX_RETRIES)).reason


@pytest.mark.parametrize("retrying", [False, True])
def test_no_more_is_set_aside_for_a_claim_than_its_unused_request(retrying):
    node = ledger(8, holding("owner", 8, 7), OTHER)
    assert outcomes(node, claim(8, retrying=retrying), claim(4, "other"))[1] == "retry"


def test_a_jump_in_unlisted_memory_counts_as_returning_for_a_while():
    usual = Unlisted().after(GIB, NOW)
    assert usual.returning(GIB) == 0
    assert usual.after(5 * GIB, NOW + RETURN_SECONDS).returning(5 * GIB) == 4 * GIB
    assert usual.after(5 * GIB, NOW + RETURN_SECONDS + 1).returning(5 * GIB) == 0
