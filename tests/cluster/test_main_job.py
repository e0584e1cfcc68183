"""Pods on a real kubelet and containerd, with the simulated driver."""

import json
import subprocess
from contextlib import closing

import pytest

import sublet_simulator
from sublet_simulator import faults
from support import GIB, OK, OUT_OF_MEMORY, eventually
from support.cluster import Pods, apply, fraction, kubectl, new_namespace

pytestmark = pytest.mark.cluster


def test_a_pod_gets_its_whole_request_back_from_two_borrowers(pods):
    borrower = fraction(2 * GIB, 16 * GIB)
    bystander, first, second = pods.workers(
        bystander=fraction(2 * GIB), first=borrower, second=borrower
    )
    assert bystander.open_context() == OK
    assert bystander.plain(2 * GIB) == OUT_OF_MEMORY
    assert bystander.plain(GIB) == OK
    first.holding(7 * GIB)
    second.holding(0).fill()
    assert pods.daemon.gpu()["free_bytes"] < GIB / 2

    owner = pods.worker("owner", fraction(9 * GIB, 10 * GIB)).holding(0)
    assert owner.plain(9 * GIB) == OK
    assert first.exits() and second.exits()
    assert bystander.plain(GIB // 2) == OK
    assert "ended to give back borrowed memory" in pods.output("first")
    [event] = eventually(lambda: pods.events("second", "Reclaimed"))
    assert pods.tenant_name("owner") in event["message"]
    assert not pods.events("bystander", "Reclaimed")


def test_a_pod_learns_no_name_from_another_namespace(pods):
    with closing(Pods(pods.daemon, new_namespace("secret"))) as others:
        pods.worker("borrower", fraction(GIB, 16 * GIB)).holding(14 * GIB)
        others.worker("owner", fraction(8 * GIB)).holding(6 * GIB)
        ended = eventually(lambda: pods.state("borrower").get("terminated"))["message"]
        told = [pods.event("borrower", "Reclaimed"), pods.output("borrower"), ended]
        for text in (*told, pods.disruption("borrower")["message"]):
            assert "a tenant outside this namespace needed" in text and "secret" not in text
        served = others.event("owner", "ClaimServed")
        assert served.endswith("taken back from a tenant outside this namespace")
    story = pods.daemon.sublet(
        "explain", pods.daemon.await_notices("Reclaimed")[0]["trace_id"]
    ).stdout
    assert others.name("owner") in story and pods.name("borrower") in story


def test_pod_priority_decides_who_gives_way(pods):
    priority = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 1000}
    apply(priority | {"metadata": {"name": "important"}})
    pods.create("large", fraction(GIB, 16 * GIB), priorityClassName="important")
    small, owner = pods.workers(small=fraction(GIB, 16 * GIB), owner=fraction(5 * GIB))
    large = pods.accept("large").holding(9 * GIB)
    small.holding(6 * GIB)
    owner.holding(4 * GIB)
    assert small.exits()
    assert large.is_alive()


def test_the_cap_holds_for_another_user_with_no_environment_on_the_second_gpu(pods):
    nobody = pods.unprivileged("nobody", 65534)
    worker = pods.worker("nobody", fraction(4 * GIB, gpus=[1]), container=nobody)
    assert worker.evaluate("os.getuid(), os.environ.get('SUBLET_GPU_MEMORY_LIMIT')") == [
        65534,
        None,
    ]
    assert worker.holding(3 * GIB).plain(GIB) == OUT_OF_MEMORY
    assert pods.daemon.tenants(1)[pods.tenant_name("nobody")]["used_bytes"] > 3 * GIB


def test_a_busybox_pod_gets_its_variables_and_cannot_change_its_terms(pods):
    script = "env | sort; echo 1 >/.sublet/terms; echo 1 >/.sublet/gpu0; echo done"
    own_limit = {"env": [{"name": "SUBLET_GPU_MEMORY_LIMIT", "value": "99999"}]}
    pods.create("shell", fraction(GIB, 2 * GIB), ["sh", "-c", script], container=own_limit)
    lines = pods.output("shell").splitlines()
    assert [line for line in lines if line.startswith(("NVIDIA_", "SUBLET_"))] == [
        # Not NVIDIA's two sizes, which on this driver would make the toolkit's hook fail.
        f"NVIDIA_VISIBLE_DEVICES=k8s.device-plugin.nvidia.com/gpu={sublet_simulator.uuid(0)}",
        "SUBLET_GPU_MEMORY_LIMIT=2048",
        "SUBLET_GPU_MEMORY_REQUEST=1024",
    ]
    assert sum("Read-only file system" in line for line in lines) == 2
    assert "done" in lines
    eventually(lambda: pods.daemon.gpu()["state"] == "idle")


def test_each_refusal_blocks_its_container_and_names_the_cause(pods):
    faults.enable_mig(pods.daemon.simulator, 1)
    pods.daemon.restart()
    pods.worker("resident", fraction(10 * GIB))
    key = "nvidia.com/container.main"
    cases = {
        "malformed": ({f"{key}.gpu-memory.request": "6GB"}, "did you mean '6G' or '6Gi'?"),
        "unassigned": (fraction(GIB, gpus=[]), "no assigned device"),
        "unknown": (fraction(GIB, gpus=[7]), "unknown GPU"),
        "mig-device": (fraction(GIB) | {f"{key}.gpus.devices": "MIG-1"}, "is a MIG device"),
        "mig-mode": (fraction(GIB, gpus=[1]), "GPU 1 is in MIG mode"),
        "mixed": (fraction(GIB, mode="sm-sharing"), "mixed modes"),
        "overcommitted": (fraction(7 * GIB), "overcommitted"),
    }
    for name, (annotations, _) in cases.items():
        pods.create(name, annotations, ["true"])
    for name, (_, cause) in cases.items():
        assert "sublet: " in pods.refusal(name) and cause in pods.refusal(name)
        assert cause in eventually(lambda name=name: pods.events(name, "Refused"))[0]["message"]
    assert list(pods.daemon.tenants()) == [pods.tenant_name("resident")]


def runtime_spec(pods, name):
    """The OCI spec, with what differs between any two Pods taken out."""
    pods.create(name, {}, ["sleep", "600"])
    container = eventually(lambda: pods.status(name).get("containerID")).rpartition("/")[2]
    info = subprocess.check_output(["ctr", "containers", "info", "--spec", container], text=True)
    spec = json.loads(info)
    uid = kubectl("get", "pod", pods.name(name), "-ojsonpath={.metadata.uid}")
    assert uid in spec["linux"]["cgroupsPath"]
    spec["mounts"] = sorted((m["destination"], m["type"], m["options"]) for m in spec["mounts"])
    spec["process"]["env"].sort()  # the kubelet gives the Services' variables in any order
    del spec["annotations"], spec["linux"]["cgroupsPath"], spec["linux"]["namespaces"]
    return spec


def test_a_plain_pods_spec_is_unchanged(start_on_cluster):
    pods = start_on_cluster("--required-plugin")  # gets ready on runtimes without validation too
    with_sublet = runtime_spec(pods, "with")
    pods.daemon.stop()
    assert with_sublet == runtime_spec(pods, "without")


def test_deleting_a_pod_frees_its_request(pods):
    worker = pods.worker("old", fraction(12 * GIB)).holding(GIB)
    pods.delete("old")
    assert worker.exits()
    eventually(lambda: pods.daemon.gpu()["state"] == "idle")
    pods.worker("new", fraction(12 * GIB)).holding(11 * GIB)
