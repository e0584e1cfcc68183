"""Both compute modes on the cluster, and MPS's faults."""

import signal

import pytest

from support import GIB, OK, OUT_OF_MEMORY, eventually
from support.cluster import fraction, kubectl

pytestmark = pytest.mark.cluster

SERVER_DIED = 806


def sm_sharing(request, limit=None, gpus=(0,)):
    return fraction(request, limit, gpus, mode="sm-sharing")


def states(pods):
    return [gpu["state"] for gpu in pods.daemon.status()["gpus"]]


def mps_clients(pods):
    [server] = pods.mps("get_server_list")
    return set(map(int, pods.mps(f"get_client_list {server}")))


def test_modes_coexist_on_two_gpus_and_take_turns_on_one(pods):
    sliced, shared = pods.workers(sliced=fraction(GIB), shared=sm_sharing(GIB, gpus=[1]))
    for worker in (sliced, shared):
        assert worker.holding(GIB // 2).plain(GIB // 2) == OUT_OF_MEMORY
    assert states(pods) == ["time-slicing", "sm-sharing"]
    eventually(lambda: mps_clients(pods) == {shared.pid})

    pods.create("on-sliced", sm_sharing(GIB))
    pods.create("on-both", fraction(GIB, gpus=[0, 1]))
    for name in ("on-sliced", "on-both"):
        assert "mixed modes" in pods.event(name, "Refused")
    # Until the kubelet has let go of them, it would try them again once their GPUs are idle.
    kubectl("delete", "pod", pods.name("on-sliced"), pods.name("on-both"))
    assert list(pods.daemon.tenants()) == [pods.tenant_name("sliced")]

    shared.kill()
    eventually(lambda: not pods.daemon.mps_processes())
    sliced.kill()
    eventually(lambda: states(pods) == ["idle", "idle"])
    pods.worker("successor", sm_sharing(GIB)).holding(GIB // 2)
    pods.daemon.await_log("GPU 0 went from idle to sm-sharing")
    changes = [notice["message"].split(":")[0] for notice in pods.daemon.notices("ModeChanged")]
    assert [change for change in changes if change.startswith("GPU 0")][:4] == [
        "GPU 0 went from idle to time-slicing",
        "GPU 0 went from time-slicing to draining",
        "GPU 0 went from draining to idle",
        "GPU 0 went from idle to sm-sharing",
    ]


def test_a_killed_and_then_a_wedged_mps_recover(start_on_cluster):
    pods = start_on_cluster("--mps-timeout=2")
    parent, sliced = pods.workers(shared=sm_sharing(4 * GIB), sliced=fraction(GIB, gpus=[1]))
    sliced.holding(0)
    client = parent.sibling().holding(GIB)

    for count, number in enumerate([signal.SIGKILL, signal.SIGSTOP], start=1):
        [server] = eventually(lambda: pods.daemon.mps_processes()[1:])
        server.send(number)
        eventually(lambda count=count: len(pods.daemon.notices("MpsRecovered")) >= count, 60)
        assert server.has_exited()
        assert client.plain(GIB) == SERVER_DIED
        client.kill()
        client = parent.sibling().holding(GIB)
        assert client.pid in mps_clients(pods)
        assert states(pods) == ["sm-sharing", "time-slicing"]

    eventually(lambda: len(pods.events("shared", "MpsFault")) >= 2)
    assert pods.daemon.await_log("to draining: MPS fault")
    assert sliced.plain(GIB // 2) == OK
    assert not pods.events("sliced", "MpsFault")


def test_users_share_mps_and_a_busy_pods_deletion_does_not_harm_its_neighbours(pods):
    uids = {"user": 1000, "root": 0, "nobody": 65534}
    for name, uid in uids.items():
        pods.create(name, sm_sharing(2 * GIB), container=pods.unprivileged(name, uid))
    workers = {name: pods.accept(name).holding(GIB) for name in uids}
    assert mps_clients(pods) >= {worker.pid for worker in workers.values()}

    pods.delete("root", grace=600)
    assert workers["user"].launch() == OK
    pods.delete("user")  # whoever came first is not needed by the rest
    assert workers["user"].exits()
    root = workers["root"]  # which keeps its GPU through its grace period
    assert root.launch() == root.evaluate("cuda.cuCtxSynchronize()") == OK
    root.kill()
    survivor = workers["nobody"]
    assert survivor.launch() == survivor.evaluate("cuda.cuCtxSynchronize()") == OK
    assert survivor.plain(GIB) == OUT_OF_MEMORY
    assert not pods.daemon.notices("MpsFault")


def test_one_tenant_spans_four_gpus(start_on_cluster):
    pods = start_on_cluster(spec="4x80Gi")
    wide, owner = pods.workers(
        wide=sm_sharing(40 * GIB, 60 * GIB, gpus=range(4)), owner=sm_sharing(36 * GIB, gpus=[2])
    )
    ranks = [wide.sibling().holding(59 * GIB, gpu) for gpu in range(4)]
    for gpu, rank in enumerate(ranks):
        assert rank.plain(GIB) == OUT_OF_MEMORY
        tenant = pods.tenant("wide", gpu)
        assert (tenant["request_bytes"], tenant["used_bytes"] // GIB) == (40 * GIB, 59)
    assert mps_clients(pods) >= {rank.pid for rank in ranks}

    owner.holding(35 * GIB)
    assert [rank.is_alive() for rank in ranks] == [True, True, False, True]
