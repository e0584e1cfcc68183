"""placement=dra, installed as the guide says. The tests share one release."""

import json
import os
import re
from collections import Counter

import pytest

import sublet_simulator
from sublet_simulator import faults
from support import GIB, MIB, OK, OUT_OF_MEMORY, eventually
from support.chart import NAMESPACE, ROOT, Release, condition_becomes, run, tool
from support.churn import Churner
from support.cluster import NODE, RESOURCES, Pods, api, apply, kubectl, new_namespace, restart
from support.stream import pods_starting

pytestmark = pytest.mark.cluster

KEY = "nvidia.com/container.main"


def follow_the_guide(release):
    """Only `helm` differs: it is also told how to run without an image or a GPU."""
    guide = (ROOT / "docs/install.md").read_text().partition("## With the stock scheduler")[2]
    commands = re.search(r"```sh\n(.*?)```", guide, re.S)[1]
    values = release.folder / "values.json"
    values.write_text(json.dumps(release.values()))
    helm = f'helm() {{ {tool("helm")} "$@" --values={values}; }}\n'
    environment = os.environ | {"REPOSITORY": "localhost/busybox"}
    return run("bash", "-ec", helm + commands, cwd=ROOT, env=environment).stdout


@pytest.fixture(scope="module")
def release():
    release = Release()
    try:
        kubectl("delete", "namespace", NAMESPACE, "--ignore-not-found")
        assert "GPU 1" in follow_the_guide(release)
        yield release
    finally:
        release.close()


@pytest.fixture
def in_namespace(release):
    made = []

    def make(**annotations):
        made.append(Pods(release, new_namespace("team", **annotations), node=None))
        return made[-1]

    yield make
    for pods in made:
        api("DELETE", f"/apis/apps/v1/namespaces/{pods.namespace}/deployments")
        pods.close()
    eventually(lambda: modes() == ["any", "any"])


@pytest.fixture
def pods(in_namespace):
    return in_namespace()


def asking(request, limit=None, **others):
    sizes = {f"{KEY}.gpu-memory.request": request, f"{KEY}.gpu-memory.limit": limit}
    return {key: size for key, size in sizes.items() if size} | others


def devices():
    slices = api("GET", f"{RESOURCES}/resourceslices")["items"]
    listed = (device for each in slices for device in each["spec"].get("devices", ()))
    return [device for device in listed if "uuid" in device["attributes"]]


def modes():
    return [device["attributes"]["mode"]["string"] for device in devices()]


def gpus_of(worker):
    uuids = worker.evaluate("os.environ['NVIDIA_VISIBLE_DEVICES']").split(",")
    return [[sublet_simulator.uuid(0), sublet_simulator.uuid(1)].index(uuid) for uuid in uuids]


def never_refused(release):
    return '"Refused"' not in kubectl("logs", f"-n{NAMESPACE}", "daemonset/sublet")


def test_ten_replicas_fill_two_gpus_and_the_rest_wait(release, pods):
    pod = pods.manifest("replica", asking("5Gi", "12Gi"), restartPolicy="Always")
    del pod["metadata"]["name"]
    spec = {
        "replicas": 10,
        "selector": {"matchLabels": pod["metadata"]["labels"]},
        "template": {"metadata": pod["metadata"], "spec": pod["spec"]},
    }
    metadata = {"name": "ranker", "namespace": pods.namespace}
    apply({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})

    workers = [pods.accept("replica").holding(0) for _ in range(6)]
    assert Counter(gpu for worker in workers for gpu in gpus_of(worker)) == {0: 3, 1: 3}
    listed = api("GET", pods.path)["items"]
    waiting = [each for each in listed if "nodeName" not in each["spec"]]
    assert [each["status"]["phase"] for each in waiting] == ["Pending"] * 4
    for worker in workers:
        assert worker.evaluate("'libsublet' in open('/proc/self/maps').read()")
        assert worker.plain(12 * GIB) == OUT_OF_MEMORY
    terms = [(t["request_bytes"], t["limit_bytes"]) for t in release.tenants(1).values()]
    assert terms == [(5 * GIB, 12 * GIB)] * 3

    borrower, owner, _ = (worker for worker in workers if gpus_of(worker) == [0])
    assert borrower.plain(11 * GIB) == OK
    assert release.gpu(0)["free_bytes"] < 4.75 * GIB
    assert owner.plain(19 * GIB // 4) == OK
    eventually(lambda: any(each["parked_bytes"] for each in release.tenants(0).values()))
    assert borrower.is_alive()

    running = next(each for each in listed if "nodeName" in each["spec"])
    api("DELETE", f"{pods.path}/{running['metadata']['name']}")
    pods.accept("replica").holding(GIB)
    assert never_refused(release)


@pytest.fixture
def larger_gpu_elsewhere():
    device = {
        "name": "gpu",
        "attributes": {"mode": {"string": "closed"}, "sizeMiB": {"int": 80000}},
    }
    pool = {"name": "other", "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": "sublet", "nodeName": "other", "pool": pool, "devices": [device]}
    api("POST", f"{RESOURCES}/resourceslices", {"metadata": {"name": "other"}, "spec": spec})
    yield
    api("DELETE", f"{RESOURCES}/resourceslices/other")


def test_portions_several_gpus_and_compute_need_only_annotations(
    release, larger_gpu_elsewhere, pods
):
    compute = {
        "sublet/compute-request": "60",
        "sublet/compute-limit": "80",
        "sublet/urgent": "true",
    }
    half, wide = pods.workers(
        half={"gpu-fraction": "0.5", "gpu-fraction.limit": "0.75"},
        wide={"gpu-memory": "2000", "gpu-fraction-num-devices": "2"} | compute,
    )
    [gpu], capacity = gpus_of(half), release.gpu()["capacity_bytes"] // MIB
    tenant = pods.tenant("half", gpu)
    assert (tenant["request_bytes"], tenant["limit_bytes"]) == (
        capacity // 2 * MIB,
        capacity * 3 // 4 * MIB,
    )
    claims = json.dumps(api("GET", f"{RESOURCES}/namespaces/{pods.namespace}/resourceclaims"))
    assert '"40000Mi"' in claims  # had it gone to the other node
    by_hand = pods.worker("by-hand", {}, **pods.claim("pair", "1Gi", count=2))
    assert sorted(gpus_of(wide)) == sorted(gpus_of(by_hand)) == [0, 1]
    for tenant in (pods.tenant("wide", 0), pods.tenant("wide", 1)):
        terms = ("limit_bytes", "compute_request", "compute_limit", "urgent")
        assert [tenant[term] for term in terms] == [2000 * MIB, 60, 80, True]

    pods.create("no-time", asking("1Gi", **{"sublet/compute-request": "50"}), ["true"])
    eventually(lambda: len(pods.get("no-time")["status"].get("resourceClaimStatuses", [])) == 1)
    eventually(lambda: pods.is_unschedulable("no-time"))

    pods.annotate("wide", "gpu-memory.limit", "3Gi")
    eventually(lambda: pods.tenant("wide")["limit_bytes"] == 3 * GIB)
    assert "nodeName" not in pods.get("no-time")["spec"]


def test_a_claim_that_pods_share_is_one_budget(release, pods):
    terms = {"limit": "6Gi", "computeLimit": 50, "urgent": True, "onReclaim": "suspend"}
    shared = pods.claim("shared", "4Gi", compute="20", **terms)
    first = pods.worker("first", {}, **shared).holding(4 * GIB)
    second = pods.worker("second", {}, **shared).holding(GIB)
    [gpu] = gpus_of(first)
    assert second.plain(GIB) == OUT_OF_MEMORY
    [tenant] = release.tenants(gpu).values()
    figures = ("request_bytes", "limit_bytes", "compute_request", "compute_limit", "urgent")
    assert [tenant[figure] for figure in figures] == [4 * GIB, 6 * GIB, 20, 50, True]
    assert tenant["used_bytes"] > 5 * GIB

    first.kill()
    eventually(lambda: list(release.tenants(gpu)) == [pods.tenant_name("second")])
    assert (second.plain(4 * GIB), second.plain(GIB)) == (OK, OUT_OF_MEMORY)
    second.kill()
    eventually(lambda: not release.tenants(gpu))


def test_the_scheduler_follows_modes_drains_and_lost_gpus(release, pods):
    faults.lose_gpu(release.simulator, 1)
    eventually(lambda: modes() == ["any", "closed"])
    faults.clear(release.simulator)
    eventually(lambda: modes() == ["any", "any"])
    assert release.sublet("drain", 1).returncode == 0
    eventually(lambda: modes() == ["any", "closed"])
    condition_becomes("True", "AllDaemonsReady")

    # Both are there before the node has heard of either.
    by_hand = pods.claim("shared", "1Gi", mode="sm-sharing")
    pods.create("sliced", asking("1Gi"), ["sleep", "600"])
    pods.create("shared", {}, ["sleep", "600"], **by_hand)
    [winner] = eventually(lambda: [name for name in ("sliced", "shared") if pods.tenant(name)])
    loser = "shared" if winner == "sliced" else "sliced"
    eventually(lambda: pods.is_unschedulable(loser))

    assert release.sublet("undrain", 1).returncode == 0
    eventually(lambda: pods.tenant(loser, gpu=1))
    eventually(lambda: sorted(modes()) == ["sm-sharing", "time-slicing"])
    assert never_refused(release)


def refusal_of(action, *arguments, **options):
    with pytest.raises(AssertionError, match="denied request") as refusal:
        action(*arguments, **options)
    return str(refusal.value)


def test_a_namespace_has_defaults_ceilings_and_a_quota(in_namespace):
    settings = {"max-request": "4Gi", "max-limit": "8Gi", "default-limit": "6Gi"}
    settings |= {"max-compute-request": "25", "default-compute-request": "10"}
    settings |= {"max-compute-limit": "50", "default-on-reclaim": "suspend"}
    pods = in_namespace(**{f"sublet/{key}": value for key, value in settings.items()})
    quota = {"hard": {"sublet.deviceclass.resource.k8s.io/devices": "1"}}
    quotas = f"/api/v1/namespaces/{pods.namespace}/resourcequotas"
    api("POST", quotas, {"metadata": {"name": "gpu"}, "spec": quota})
    eventually(lambda: api("GET", f"{quotas}/gpu")["status"].get("used"))

    for annotations, cause in (
        (asking("5Gi"), "sublet/max-request"),
        (asking("1Gi", "9Gi"), "sublet/max-limit"),
        (asking("1Gi", **{"sublet/compute-request": "30"}), "sublet/max-compute-request"),
        (asking("1Gi", **{"sublet/compute-limit": "60"}), "sublet/max-compute-limit"),
    ):
        assert cause in refusal_of(pods.create, "refused", annotations)
    assert "sublet/max-request" in refusal_of(pods.claim, "large", "5Gi", computeLimit=9)
    assert "sublet/max-limit" in refusal_of(pods.claim, "wide", "1Gi", limit="9Gi", computeLimit=9)
    assert "sublet/max-compute-limit" in refusal_of(pods.claim, "busy", "1Gi")
    assert "sublet/max-limt" in refusal_of(new_namespace, "typo", **{"sublet/max-limt": "1Gi"})

    [gpu] = gpus_of(pods.worker("modest", asking("2Gi")))
    figures = ("limit_bytes", "compute_request", "compute_limit", "on_reclaim")
    assert [pods.tenant("modest", gpu)[each] for each in figures] == [6 * GIB, 10, 50, "suspend"]
    assert "max-limit" in refusal_of(pods.annotate, "modest", f"{KEY}.gpu-memory.limit", "9Gi")
    pods.create("second", asking("2Gi"))
    assert "exceeded quota" in pods.event("second", "FailedResourceClaimCreation")


def test_a_bad_value_is_refused_when_the_pod_is_created(pods):
    for annotations, cause in (
        (asking("6GB"), "container main is no size"),
        (asking("6Gi", "2Gi"), "above its limit"),
        ({"gpu-fraction": "50%"}, "gpu-fraction is no portion"),
        (asking("1Gi", **{"gpu-fraction-num-devices": "two"}), "num-devices"),
        (asking("1Gi", **{"sublet/urgent": "true"}), "together with a sublet/compute-request"),
    ):
        assert cause in refusal_of(pods.create, "bad", annotations)
    assert "must not set nodeName" in refusal_of(pods.create, "bad", asking("1Gi"), nodeName=NODE)
    assert "parameters of sublet are" in refusal_of(pods.claim, "typo", "1Gi", limt="2Gi")


def test_restarts_leave_no_container_uncapped_and_stop_no_tenant(release, pods):
    shared = pods.claim("shared", "4Gi")
    steady, sibling = (pods.worker(name, {}, **shared) for name in ("steady", "sibling"))
    churner = Churner(pods.worker("churner", asking(f"{Churner.SIZE // MIB}Mi")))
    [gpu] = gpus_of(steady.holding(2 * GIB))
    with pods_starting(pods, asking("64Mi")) as next_runs:
        next_runs()
        release.replace_daemon()
        restart("containerd")
        restart("kubelet")  # which deletes the slice
        next_runs()
    churner.check()
    assert steady.is_alive()
    assert sibling.holding(GIB).plain(GIB) == OUT_OF_MEMORY
    eventually(lambda: pods.tenant("steady", gpu)["used_bytes"] > 3 * GIB)
