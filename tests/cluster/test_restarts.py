"""Every part of the node goes away and comes back, while tenants keep allocating."""

import signal

import pytest

from sublet_simulator import faults
from support import GIB, OK, OUT_OF_MEMORY, eventually
from support.churn import Churner
from support.cluster import api_server_down, fraction, restart

pytestmark = pytest.mark.cluster

LIMIT = "nvidia.com/container.main.gpu-memory.limit"


def ledger(pods, gpu=0):
    """Each tenant's request, limit and use, in whole GiB."""
    figures = ("request_bytes", "limit_bytes", "used_bytes")
    return {
        name: tuple((tenant[figure] or 0) // GIB for figure in figures)
        for name, tenant in pods.daemon.tenants(gpu).items()
    }


def test_a_killed_daemon_harms_nobody_and_catches_up_with_all_that_it_missed(pods):
    small = fraction(Churner.SIZE)
    steady, shared, leaver, grower = pods.workers(
        steady=small,
        shared=fraction(Churner.SIZE, gpus=[1], mode="sm-sharing"),
        leaver=fraction(8 * GIB),
        grower=fraction(GIB, 4 * GIB),
    )
    churners = [Churner(steady), Churner(shared)]
    leaver.holding(GIB)
    grower.holding(3 * GIB)
    control = pods.daemon.mps_processes()[0]

    pods.daemon.stop(signal.SIGKILL)
    leaver.kill()
    pods.annotate("grower", LIMIT, "6Gi")
    restart("containerd")  # which starts a doorkeeper by itself
    script = 'trap exit TERM; echo "limit=$SUBLET_GPU_MEMORY_LIMIT"; sleep 600 & wait'
    for name, annotations in {"newcomer": small, "plain": {}}.items():
        pods.create(name, annotations, ["sh", "-c", script], restartPolicy="Always")
    assert "the daemon is away" in pods.refusal("newcomer")
    eventually(lambda: pods.log("plain") == "limit=\n")
    for churner in churners:
        churner.check()

    faults.hang_nvml(pods.daemon.simulator)  # so that the Pods are listed before the GPUs
    pods.daemon.start(ready=False)
    eventually(lambda: "pods: ok" in pods.daemon.get("/readyz")[1])
    faults.clear(pods.daemon.simulator)
    eventually(lambda: pods.log("newcomer") == "limit=2048\n", 60)
    assert pods.status("newcomer")["restartCount"] == pods.status("plain")["restartCount"] == 0
    assert not pods.daemon.notices("Stopped")
    assert ledger(pods) == {
        pods.tenant_name("steady"): (2, 2, 1),
        pods.tenant_name("grower"): (1, 6, 3),
        pods.tenant_name("newcomer"): (2, 2, 0),
    }
    assert grower.plain(2 * GIB) == OK
    for churner in churners:
        churner.check()
    assert pods.daemon.mps_processes()[0].identity == control.identity


def test_a_claim_is_served_though_the_daemon_is_killed_in_mid_reclaim(pods):
    borrower = fraction(GIB, 16 * GIB)
    steady, large, small, owner = pods.workers(
        steady=fraction(Churner.SIZE), large=borrower, small=borrower, owner=fraction(8 * GIB)
    )
    churner = Churner(steady)
    owner.holding(0)
    large.holding(10 * GIB)
    small.holding(3 * GIB)

    faults.delay_exits(pods.daemon.simulator, 600)
    owner.send(f"plain({7 * GIB})")
    assert large.exits()
    pods.daemon.stop(signal.SIGKILL)
    pods.daemon.start(ready=False)
    assert not owner.has_answered(0.3)  # the claim is made anew, and the memory is not back yet
    faults.clear(pods.daemon.simulator)

    assert owner.receive() == OK
    churner.check()
    assert ledger(pods) == {
        pods.tenant_name("steady"): (2, 2, 1),
        pods.tenant_name("small"): (1, 16, 3),
        pods.tenant_name("owner"): (8, 8, 7),
    }


def test_a_claim_is_served_while_the_api_server_is_away(pods):
    steady, borrower, owner = pods.workers(
        steady=fraction(Churner.SIZE), borrower=fraction(GIB, 9 * GIB), owner=fraction(10 * GIB)
    )
    churner = Churner(steady)
    borrower.holding(8 * GIB)
    owner.holding(0)
    eventually(lambda: pods.tenant("owner")["priority"] is not None)

    with api_server_down():
        assert owner.plain(9 * GIB) == OK
        assert borrower.exits()
        assert pods.daemon.get("/readyz")[0] == 200
    assert pods.tenant_name("owner") in pods.event("borrower", "Reclaimed")
    pods.annotate("owner", LIMIT, "12Gi")
    eventually(lambda: ledger(pods)[pods.tenant_name("owner")] == (10, 12, 9))
    churner.check()
    assert set(ledger(pods)) == {pods.tenant_name("steady"), pods.tenant_name("owner")}
    assert not pods.daemon.notices("Stopped")


def test_hooks_and_health_checks_answer_and_nobody_is_killed_while_nvml_hangs(start_on_cluster):
    pods = start_on_cluster("--claim-timeout=2")
    steady, borrower, owner = pods.workers(
        steady=fraction(Churner.SIZE), borrower=fraction(GIB, 16 * GIB), owner=fraction(8 * GIB)
    )
    churner = Churner(steady)
    borrower.holding(12 * GIB)
    owner.holding(0)

    faults.hang_nvml(pods.daemon.simulator)
    eventually(lambda: "nvml: NVML does not answer" in pods.daemon.get("/readyz")[1])
    assert pods.daemon.get("/healthz")[0] == 200
    pods.create("newcomer", fraction(GIB), ["env"])
    assert owner.plain(7 * GIB) == OUT_OF_MEMORY
    assert "SUBLET_GPU_MEMORY_LIMIT=1024" in pods.output("newcomer")
    assert borrower.is_alive()
    assert pods.daemon.gpu()["data_age_seconds"] > 1
    churner.check()

    faults.clear(pods.daemon.simulator)
    eventually(lambda: pods.daemon.get("/readyz")[0] == 200)
    assert owner.plain(7 * GIB) == OK
    assert pods.daemon.log_text().count("NRI: registered") == 1
