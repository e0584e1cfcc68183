"""The chart's life on a real cluster. The tests share one release, and the last removes it."""

import json
import os
from contextlib import closing

import pytest

from sublet.kube.api import STRATEGIC_MERGE, Api, ApiError
from support import GIB, MIB, OK, OUT_OF_MEMORY, eventually
from support.chart import (
    CHART,
    CONDITION,
    NAMESPACE,
    Release,
    condition,
    condition_becomes,
    helm,
    kubeconfig_of,
)
from support.cluster import IMAGE, NODE, Pods, apply, fraction, get, kubectl, restart
from support.released import unpack_release
from support.stream import pods_starting

pytestmark = pytest.mark.cluster

DEVICES = "nvidia.com/container.main.gpus.devices"
UPGRADE_STATE = "nvidia.com/gpu-driver-upgrade-state"
DRIVER_CLIENT = "nvidia.com/gpu.deploy.client"
CRD = "crd/gpufractioningconfigs.gpu-fractioning.kai.scheduler"
ALICE = ["--as=alice", "--as-group=system:masters"]  # RBAC lets her do anything


@pytest.fixture(scope="module")
def installation():
    """Release 8b330cf, which the first test upgrades."""
    release = Release()
    try:
        kubectl("label", "--overwrite", "node", NODE, f"{DRIVER_CLIENT}=true")
        release.install_released(
            unpack_release(release.folder / "old", release.venv / "bin/python")
        )
        kubectl("rollout", "status", f"-n{NAMESPACE}", "daemonset/sublet", "--timeout=60s")
        yield release
    finally:
        kubectl("label", "node", NODE, f"{DRIVER_CLIENT}-", f"{UPGRADE_STATE}-")
        release.close()
        kubectl("delete", CRD, f"namespace/{NAMESPACE}", "--ignore-not-found", "--wait=false")


def upgrade(release):
    [old] = release.pods()
    release.install("--reset-then-reuse-values", "--set=followDriverUpgrades=true")
    release.await_successor(old)


@pytest.fixture
def release(installation):
    if not (installation.state / "doorkeeper").exists():
        upgrade(installation)
    return installation


@pytest.fixture
def pods(release):
    pods = Pods(release)
    yield pods
    pods.close()


def running_mps(release):
    """The control daemon and its server, once both are on record."""
    return eventually(lambda: len(found := release.mps_processes()) == 2 and found)


@pytest.mark.timeout(300)
def test_an_upgrade_and_restarts_leave_no_container_uncapped_and_stop_no_tenant(installation):
    with closing(Pods(release := installation)) as pods:
        sliced, shared = workers = pods.workers(
            sliced=fraction(4 * GIB), shared=fraction(4 * GIB, gpus=[1], mode="sm-sharing")
        )
        for worker in workers:
            worker.holding(GIB).churn(GIB)
        mps = [process.identity for process in running_mps(release)]

        with pods_starting(pods, fraction(64 * MIB)) as next_runs:
            next_runs()
            upgrade(release)
            next_runs()
            release.replace_daemon()
            restart("containerd")
            restart("kubelet")
            next_runs()

        for index, (name, worker) in enumerate({"sliced": sliced, "shared": shared}.items()):
            before = worker.evaluate("churned[0]")
            eventually(lambda worker=worker, before=before: worker.evaluate("churned[0]") > before)
            assert worker.evaluate("list(churned)") == [OK]
            assert worker.plain(3 * GIB) == OUT_OF_MEMORY
            assert pods.tenant(name, index)
        pods.worker("late", fraction(2 * GIB, gpus=[1], mode="sm-sharing")).holding(GIB)
        assert [process.identity for process in release.mps_processes()] == mps
        waits = kubectl(
            "get", "events", "--field-selector=reason=Failed", "-ocustom-columns=:message"
        )
        assert "the daemon is away" in waits  # or no Pod met a gap


def test_the_node_the_config_and_the_pod_turn_ready(release):
    assert "simulated" in condition()["message"]
    kubectl("wait", "gpufractioningconfig/default", "--for=condition=Ready")
    kubectl("wait", "pods", f"-n{NAMESPACE}", "--all", "--for=condition=Ready")
    assert DRIVER_CLIENT in release.pods()[0]["spec"]["nodeSelector"]
    where = release.execute_in_pod("python3", "-c", "import sublet; print(sublet.__file__)")
    assert where.stdout.startswith(str(release.venv))


def test_a_second_daemon_refuses_to_start(release):
    same_state = release.execute_in_pod("sublet", "run")
    assert same_state.returncode == 1 and "another sublet daemon is running" in same_state.stderr
    cluster = [f"--kubeconfig={os.environ['KUBECONFIG']}", f"--state-dir={release.folder}/other"]
    same_runtime = release.sublet("run", *cluster, "--simulate=1x1Gi", timeout=60)
    assert (
        same_runtime.returncode == 1 and "another sublet daemon is serving" in same_runtime.stderr
    )
    assert condition()["status"] == "True"


def unbound_pod(name, annotations, namespace="default"):
    spec = {"schedulerName": "nobody", "containers": [{"name": "main", "image": IMAGE}]}
    metadata = {"name": name, "namespace": namespace, "annotations": annotations}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def alice_may(*arguments, body=None):
    result = kubectl(*arguments, *ALICE, stdin=json.dumps(body), check=False)
    assert result.returncode == 0 or "only the scheduler may" in result.stderr, result.stderr
    return result.returncode == 0


def alice_may_create(*pod):
    return alice_may("create", "--dry-run=server", "-f-", body=unbound_pod(*pod))


def test_only_the_scheduler_creates_pods_with_gpus(release):
    eventually(lambda: not alice_may_create("own", {DEVICES: "GPU-1"}))
    assert not alice_may_create("own", {DEVICES: "GPU-1"}, "kube-system")
    assert alice_may_create("plain", None)
    assert alice_may_create("unplaced", fraction(GIB, gpus=[]))


def test_only_the_scheduler_adds_or_changes_gpus(release):
    apply(unbound_pod("placed", {DEVICES: "GPU-1"}), unbound_pod("unplaced", None))
    try:
        for name in ("placed", "unplaced"):
            for annotations, allowed in ({DEVICES: "GPU-2"}, False), ({"note": "hello"}, True):
                patch = ["patch", "pod", name, "--dry-run=server", "-p"]
                patch.append(json.dumps({"metadata": {"annotations": annotations}}))
                assert alice_may(*patch) == allowed
                assert alice_may(*patch, "--subresource=status") == allowed
                binding = {
                    "apiVersion": "v1",
                    "kind": "Binding",
                    "metadata": {"name": name, "annotations": annotations},
                    "target": {"name": "another-node"},
                }
                for path in (f"pods/{name}/binding", "bindings"):
                    url = f"/api/v1/namespaces/default/{path}?dryRun=All"
                    assert alice_may("create", f"--raw={url}", "-f-", body=binding) == allowed
        kubectl("annotate", "--overwrite", "pod", "placed", f"{DEVICES}=GPU-2")
        assert alice_may("annotate", "pod", "placed", f"{DEVICES}-")
    finally:
        kubectl("delete", "pods", "placed", "unplaced")


@pytest.fixture
async def patch_as_daemon(release, tmp_path):
    pod = release.pods()[0]["metadata"]["name"]
    bound = [f"-n{NAMESPACE}", "--bound-object-kind=Pod", f"--bound-object-name={pod}"]
    api = Api(kubeconfig_of("sublet", tmp_path / "kubeconfig", *bound))
    yield lambda path, body, part="/status": api.request(
        "PATCH", f"/api/v1/{path}{part}", body, STRATEGIC_MERGE, dryRun="All"
    )
    await api.close()


def setting(kind):
    return {"status": {"conditions": [{"type": kind, "status": "False"}]}}


async def test_the_daemons_token_changes_only_its_own_condition_on_its_own_node(patch_as_daemon):
    labels, capacity = {"metadata": {"labels": {"a": "b"}}}, {"status": {"capacity": {"cpu": "99"}}}
    apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "other"}})
    try:
        await patch_as_daemon(f"nodes/{NODE}", setting(CONDITION))
        for body in (setting("Ready"), labels, capacity):
            with pytest.raises(ApiError, match="only its own condition"):
                await patch_as_daemon(f"nodes/{NODE}", body)
        with pytest.raises(ApiError, match="token is bound to"):
            await patch_as_daemon("nodes/other", setting(CONDITION))
    finally:
        kubectl("delete", "node", "other")


async def test_the_daemons_token_only_marks_pods_of_its_node_as_disrupted(patch_as_daemon, pods):
    pods.create("here", {}, ["sleep", "600"])
    pods.create("there", {}, ["sleep", "600"], nodeName="other")
    here, there = (f"namespaces/default/pods/{pods.name(name)}" for name in ("here", "there"))
    await patch_as_daemon(here, setting("DisruptionTarget"))
    labels, phase = {"metadata": {"labels": {"a": "b"}}}, {"status": {"phase": "Failed"}}
    for body in (setting("example.org/Gate"), labels, phase):
        with pytest.raises(ApiError, match="only the condition"):
            await patch_as_daemon(here, body)
    with pytest.raises(ApiError, match="token is bound to"):
        await patch_as_daemon(there, setting("DisruptionTarget"))
    with pytest.raises(ApiError, match="only of a fractional Pod"):
        await patch_as_daemon(here, {"spec": {"activeDeadlineSeconds": 1}}, part="")
    pods.create("waiting", fraction(GIB, gpus=[7]), ["true"])
    waiting = f"namespaces/default/pods/{pods.name('waiting')}"
    with pytest.raises(ApiError, match="only the deadline"):
        image = {"spec": {"containers": [{"name": "main", "image": "other"}]}}
        await patch_as_daemon(waiting, image, part="")


def test_the_installed_daemon_tells_kubernetes_why_a_victim_ended(pods):
    borrower = fraction(GIB, 16 * GIB) | {"sublet/on-reclaim": "terminate"}
    pods.worker("borrower", borrower).holding(14 * GIB)
    pods.worker("owner", fraction(8 * GIB)).holding(6 * GIB)
    ended = eventually(lambda: pods.state("borrower").get("terminated"))
    assert "ended to give back borrowed memory" in ended["message"]
    assert pods.disruption("borrower")["reason"] == "GpuMemoryReclaimed"


def test_what_the_scheduler_counted_cannot_be_edited(release):
    key = "nvidia.com/container.main.gpu-memory"
    pods = Pods(release, node=None)

    def alice_may_edit(name, key, value):
        result = kubectl(
            "annotate", "--overwrite", "pod", name, f"{key}={value}", *ALICE, check=False
        )
        assert result.returncode == 0 or "create a new Pod" in result.stderr, result.stderr
        return result.returncode == 0

    with closing(pods):
        pods.create("both", fraction(GIB, 2 * GIB), schedulerName="nobody")
        pods.create("lone", {f"{key}.limit": "1Gi"}, schedulerName="nobody")
        assert not alice_may_edit(pods.name("both"), f"{key}.request", "2Gi")
        assert not alice_may_edit(pods.name("both"), "sublet/compute-request", "50")
        assert not alice_may_edit(pods.name("both"), "sublet/urgent", "true")
        assert not alice_may_edit(pods.name("lone"), f"{key}.limit", "3Gi")
        assert alice_may_edit(pods.name("both"), f"{key}.limit", "3Gi")


def test_a_drain_strands_no_pod(release, pods):
    resident = pods.worker("resident", fraction(GIB, gpus=[1]), restartPolicy="Always")
    assert release.sublet("drain", 1).returncode == 0
    try:
        pods.create("late", fraction(GIB, gpus=[1]), ["true"])
        assert "GPU 1 is drained" in condition_becomes("False", "GpuDrained")
        resident.kill()
        pods.accept("resident").holding(GIB // 2)
        eventually(lambda: pods.get("late")["status"]["phase"] == "Failed", 60)
        assert "GPU 1 is drained" in pods.event("late", "HandedBack")
        assert pods.disruption("late")["reason"] == "GpuDrained"
    finally:
        release.sublet("undrain", 1)
    condition_becomes("True", "AllDaemonsReady")


def test_in_a_driver_upgrade_mps_stays_just_as_long_as_its_tenant(release, pods):
    shared = pods.worker("shared", fraction(4 * GIB, mode="sm-sharing")).holding(GIB)
    mps = running_mps(release)

    [before] = release.pods()
    kubectl("label", "node", NODE, f"{UPGRADE_STATE}=upgrade-required")  # as is every node
    pods.worker("meanwhile", fraction(GIB, gpus=[1]))
    assert [pod["metadata"] for pod in release.pods()] == [before["metadata"]]

    kubectl("label", "--overwrite", "node", NODE, f"{UPGRADE_STATE}=pod-deletion-required")
    eventually(lambda: not release.pods(), 60)
    assert condition()["reason"] == "DaemonStopped"
    assert shared.plain(GIB) == OK
    assert not any(process.has_exited() for process in mps)
    shared.kill()
    eventually(lambda: all(process.has_exited() for process in mps))

    kubectl("label", "--overwrite", "node", NODE, f"{UPGRADE_STATE}=upgrade-done")
    condition_becomes("True", "AllDaemonsReady")


def test_a_config_is_created_only_if_nobody_else_has_one(release):
    def is_rendered():
        rendered = helm("template", "sublet", CHART, f"-n{NAMESPACE}", "--dry-run=server").stdout
        return "kind: GpuFractioningConfig" in rendered

    assert is_rendered()
    kubectl("label", "gpufractioningconfig/default", "app.kubernetes.io/name-")
    assert not is_rendered()


def test_removal_leaves_nothing_behind(release):
    release.uninstall()
    assert condition()["reason"] == "DaemonStopped"
    assert not release.pods()
    kinds = (
        "daemonsets,jobs,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings,"
        "validatingadmissionpolicies,validatingadmissionpolicybindings,gpufractioningconfigs,"
        "mutatingadmissionpolicies,mutatingadmissionpolicybindings"
    )
    left = kubectl("get", kinds, "--all-namespaces", "-oname").split()
    assert [name for name in left if "sublet" in name or "fractioning" in name] == []

    cluster = [f"--node-name={NODE}", f"--kubeconfig={os.environ['KUBECONFIG']}"]
    assert release.sublet("withdraw", "--remove", *cluster).returncode == 0
    assert CONDITION not in json.dumps(get("node", NODE)["status"])
    eventually(lambda: alice_may_create("own", {DEVICES: "GPU-1"}))
