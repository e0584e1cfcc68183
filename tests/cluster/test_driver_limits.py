"""Both engines on the simulated r615. tests/acceptance has what needs no kubelet."""

from contextlib import closing
from functools import partial

import pytest

from sublet_simulator import faults
from support import GIB, OK, OUT_OF_MEMORY, eventually
from support.cluster import RESOURCES, Pods, api, fraction, new_namespace

pytestmark = pytest.mark.cluster


def limits(pods):
    found = faults.leaked_limits(pods.daemon.simulator)
    return sorted((limit.soft // GIB, limit.hard // GIB) for limit in found)


@pytest.mark.parametrize("driver", ["615", "615-dmem"])
@pytest.mark.parametrize("engine", ["guard", "native"])
def test_cap_and_reclaim(start_on_cluster, engine, driver):
    pods = start_on_cluster(f"--engine={engine}", spec=f"2x16Gi@{driver}")
    workers = bystander, borrower, owner, shared = pods.workers(
        bystander=fraction(2 * GIB),
        borrower=fraction(GIB, 13 * GIB),
        owner=fraction(9 * GIB),
        shared=fraction(3 * GIB, gpus=[1], mode="sm-sharing"),
    )
    assert limits(pods) == [(1, 13), (2, 2), (3, 3), (9, 9)]
    assert "driver" in pods.tenant("owner")["enforced_by"]
    assert owner.evaluate("'libsublet' in open('/proc/self/maps').read()") is (engine == "guard")

    for worker in (bystander, shared):
        assert worker.holding(GIB).past_the_guard(2 * GIB) == OUT_OF_MEMORY
    borrower.holding(11 * GIB)
    pods.annotate("borrower", "nvidia.com/container.main.gpu-memory.limit", "4Gi")
    eventually(lambda: limits(pods)[0] == (1, 11 if driver == "615" else 4))  # misc: its use
    assert borrower.past_the_guard(GIB // 4) == OUT_OF_MEMORY
    assert owner.holding(0).plain(8 * GIB) == OK
    assert borrower.exits()
    assert bystander.plain(GIB // 2) == OK

    faults.fail_setting_limits(pods.daemon.simulator)
    pods.create("unlimited", fraction(GIB), ["echo", "the entrypoint ran"])
    assert "memory limit could not be set" in pods.event("unlimited", "Refused")
    eventually(lambda: not pods.tenant("unlimited"))
    faults.clear(pods.daemon.simulator)

    for worker in workers:
        worker.kill()
    eventually(lambda: not pods.daemon.tenants(0) and not pods.daemon.tenants(1))
    # misc cannot be told of a cgroup that the runtime has removed first. That entry binds nobody.
    leaks = partial(faults.leaked_limits, pods.daemon.simulator)
    eventually(lambda: all(driver == "615" and not each.cgroup.exists() for each in leaks()))
    assert "the entrypoint ran" not in pods.output("unlimited")


def test_two_containers_of_one_claim_each_have_the_drivers_limit_and_share_the_guards(
    start_on_cluster, request
):
    daemon = start_on_cluster("--placement=dra", spec="1x16Gi@615-dmem").daemon
    selector = {"cel": {"expression": 'device.attributes["sublet"].mode != "closed"'}}
    kind = {"metadata": {"name": "sublet"}, "spec": {"selectors": [selector]}}
    api("POST", f"{RESOURCES}/deviceclasses", kind)
    request.addfinalizer(partial(api, "DELETE", f"{RESOURCES}/deviceclasses/sublet"))
    with closing(Pods(daemon, new_namespace("pair"), node=None)) as pods:
        pod = pods.manifest("first", {}, **pods.claim("shared", "2Gi", limit="4Gi"))
        [main] = containers = pod["spec"]["containers"]
        containers.append(main | {"name": "side", "command": [*main["command"][:-1], "second"]})
        api("POST", pods.path, pod)
        first, second = pods.accept("first").holding(2 * GIB), pods.accept("second").holding(GIB)
        assert limits(pods) == [(2, 4), (2, 4)]
        assert second.plain(GIB) == second.past_the_guard(4 * GIB) == OUT_OF_MEMORY
        for worker, left in ((second, [(2, 4)]), (first, [])):
            worker.kill()
            eventually(lambda left=left: limits(pods) == left)
        eventually(lambda: not list((daemon.state / "reservations").iterdir()))
