"""Compute requests, limits and urgency, measured by the work that each tenant gets done."""

import pytest

from support import eventually
from support.turns import GRAPH, LONG, SHORT, busy, contender, settle_at

LONG_GRAPH = (1, 300, "graph")


@pytest.mark.parametrize(
    ("requests", "work", "expected"),
    [
        ((70, 30), (SHORT, GRAPH), (70, 30)),
        ((50, 30, 20), (LONG, LONG, LONG), (50, 30, 20)),
        ((80, 20), ((1, 10, "default stream"), LONG), (80, 20)),
        ((60, 0), (SHORT, SHORT), (80, 20)),
    ],
    ids=["short and graph", "three long", "short and long", "the rest is split"],
)
def test_each_gets_its_request(either, requests, work, expected):
    tenants = [
        contender(either, f"t{number}", f"--compute-request={request}", work=its_work)
        for number, (request, its_work) in enumerate(zip(requests, work, strict=True))
    ]
    settle_at(busy(*tenants), expected)

    def reported():
        shown = either.tenants().values()
        errors = (each["compute_used_percent"] - n for each, n in zip(shown, expected, strict=True))
        return max(map(abs, errors)) < 5 and False not in [t["compute_request_met"] for t in shown]

    eventually(reported)


def test_time_that_a_tenant_leaves_goes_to_the_others_under_mps_too(either):
    options = "--mode=sm-sharing", "--compute-request=75"
    owner, other = contender(either, "owner", *options), contender(either, "other", options[0])
    settle_at(busy(other), [100])
    contender(either, "third", options[0], "--compute-request=25").keep_busy()
    settle_at([*busy(owner), other], [75, 0])


@pytest.mark.parametrize("work", [SHORT, LONG, GRAPH], ids=["short", "long", "graph"])
def test_a_limit_holds_on_an_idle_gpu(either, work):
    settle_at(busy(contender(either, "capped", "--compute-limit=40", work=work)), [40])


def test_a_limit_is_reached_beside_a_neighbour(either):
    capped, other = contender(either, "capped", "--compute-limit=30"), contender(either, "other")
    settle_at(busy(capped, other), [30, 70])


@pytest.mark.parametrize("work", [(1, 300), LONG_GRAPH], ids=["eager", "graph"])
def test_a_tenant_with_work_queued_gives_way_to_an_urgent_one_that_comes_later(either, work):
    """Time-slicing alone would double the latency."""
    service = contender(either, "before", work=(2, 10))
    [trainer] = busy(contender(either, "trainer", work=work))
    assert service.serve_requests(5)["p50"] > 1.7
    service = contender(either, "service", "--compute-request=60", "--urgent", work=(2, 10))
    eventually(lambda: service.serve_requests(9)["p50"] < 1.25)
    done = trainer.evaluate("len(finished)")
    eventually(lambda: trainer.evaluate("len(finished)") > done)
