"""How a Pod that sublet has ended looks to Kubernetes. The driver is simulated."""

import pytest
import yaml

from support import GIB, OK, eventually
from support.chart import ROOT
from support.cluster import apply, fraction, get, kubectl

pytestmark = pytest.mark.cluster

BORROWER = fraction(2 * GIB, 16 * GIB) | {"sublet/on-reclaim": "terminate"}


def test_the_example_job_starts_again_after_a_reclaim_and_not_after_a_failure(pods):
    job = yaml.safe_load((ROOT / "deploy/examples/job.yaml").read_text())
    pod, name = pods.manifest("job", BORROWER), pods.name("job")
    del pod["metadata"]["name"]
    job["metadata"]["name"] = name
    job["spec"]["template"] = {"metadata": pod["metadata"], "spec": pod["spec"]}
    apply(job)
    try:
        first = pods.accept("job").holding(14 * GIB)
        assert pods.worker("owner", fraction(8 * GIB)).holding(0).plain(6 * GIB) == OK
        assert first.exits()
        second = pods.accept("job").holding(GIB)
        assert not get("job", name)["status"].get("failed")
        second.kill()
        eventually(lambda: get("job", name)["status"].get("failed") == 1)
    finally:
        kubectl("delete", "job", name, "--wait=false")


def test_a_victim_says_why_it_ended_although_the_daemon_has_restarted(pods):
    borrower, owner = pods.workers(borrower=BORROWER, owner=fraction(8 * GIB))
    borrower.holding(14 * GIB)
    pods.daemon.restart()
    owner.holding(6 * GIB)
    message = eventually(lambda: pods.state("borrower").get("terminated"))["message"]
    assert "ended to give back borrowed memory" in message
    assert pods.disruption("borrower")["message"] == message.strip()
    assert not pods.disruption("owner")


def test_a_tenant_that_went_over_its_limit_was_not_disrupted(pods):
    greedy = pods.worker("greedy", fraction(2 * GIB)).holding(0)
    greedy.send(f"past_the_guard({4 * GIB})")
    message = eventually(lambda: pods.state("greedy").get("terminated"))["message"]
    assert "ended for going over the limit" in message
    assert not pods.disruption("greedy")
