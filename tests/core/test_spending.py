import pytest

from sublet_statemachine.spending import Account, Day, Occupancy, Spending, total, workload_of
from support import GIB, MIB


@pytest.mark.parametrize(
    ("pod", "workload"),
    [
        ("ranker-7d9c5b6f48-x2k9q", "ranker"),
        ("nightly-29384756-b7tzq", "nightly"),
        ("training-m4xw2", "training"),
        ("web-0", "web-0"),
        ("image-model", "image-model"),
        ("run-20270105", "run-20270105"),
    ],
)
def test_only_what_kubernetes_made_up_is_cut_from_a_pods_name(pod, workload):
    assert workload_of(pod, "main") == f"{workload}/main"


@pytest.mark.parametrize(
    ("spending", "suggestion"),
    [
        (Spending(10 * GIB, 2 * GIB), 2 * GIB + 256 * MIB),
        (Spending(GIB, 10 * GIB), 11 * GIB),
        (Spending(10 * GIB, 10 * GIB - MIB), 10 * GIB),
        (Spending(GIB, 15 * GIB, capacity=16 * GIB), 16 * GIB),
        (Spending(4 * GIB, GIB, refusals=1), 4 * GIB),
        (Spending(4 * GIB, 4 * GIB, refusals=1), 4 * GIB + 512 * MIB),
        (Spending(4 * GIB, 0), None),
        (Spending(4 * GIB, None), None),
    ],
)
def test_the_suggestion_holds_the_peak(spending, suggestion):
    assert spending.suggestion == suggestion


def test_days_add_up_and_the_most_idle_come_first():
    def day(namespace, idle, peak, shares):
        accounts = Account(namespace, workload="w"), Account(namespace)
        spent = [(each, Spending(peak=peak, idle=idle)) for each in accounts]
        return Day(spent, Occupancy(shares, 1, 10, 5))

    whole = total([day("a", 5, 1, 2), day("b", 3, 7, 4), day("b", 3, None, 3)])
    found = [(a.namespace, a.workload, each.idle, each.peak) for a, each in whole.accounts]
    assert found == [("b", None, 6, 7), ("b", "w", 6, 7), ("a", None, 5, 1), ("a", "w", 5, 1)]
    assert whole.occupancy == Occupancy(4, 1, 30, 15)
