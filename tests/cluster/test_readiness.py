"""The Node condition and /readyz, as each prerequisite breaks and is mended."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import sublet_simulator
from sublet.cli.client import ask
from sublet.settings import StateDir
from sublet_simulator import faults
from support import GIB, OK, OUT_OF_MEMORY, eventually
from support.chart import UNIT, UNIT_PROGRAM, condition, condition_becomes, kubeconfig_of, run
from support.cluster import NODE, Pods, api_server_down, fraction, get, kubectl
from support.daemon import SUBLET, Daemon

pytestmark = pytest.mark.cluster

SYSTEMD = Path("/lib/systemd/systemd")
NRI_SOCKET = "/var/run/nri/nri.sock"


def is_ready():
    return condition_becomes("True", "AllDaemonsReady")


def is_unready(daemon, reason, cause):
    eventually(lambda: cause in condition_becomes("False", reason))
    status, text = daemon.get("/readyz")
    return status == 503 and cause in text and daemon.get("/healthz")[0] == 200


def test_nvml_hangs_then_loses_a_gpu_then_the_daemon_stops(pods):
    daemon = pods.daemon
    assert is_ready()
    faults.hang_nvml(daemon.simulator)
    assert is_unready(daemon, "NvmlUnavailable", "NVML does not answer")
    faults.clear(daemon.simulator)
    assert is_ready()
    faults.lose_gpu(daemon.simulator, 1)
    assert is_unready(daemon, "NvmlUnavailable", "GPU 1")
    faults.clear(daemon.simulator)
    assert is_ready()
    assert daemon.stop() == 0
    assert (condition()["status"], condition()["reason"]) == ("False", "DaemonStopped")


def test_the_driver_the_runtime_and_the_right_to_list_pods_come_one_by_one(tmp_path):
    account = ["--serviceaccount=default:unready"]
    kubectl("create", "serviceaccount", "unready")
    kubectl("create", "clusterrole", "unready", "--verb=get,patch", "--resource=nodes,nodes/status")
    kubectl("create", "clusterrolebinding", "unready", "--clusterrole=unready", *account)
    kubeconfig = kubeconfig_of("unready", tmp_path / "kubeconfig")
    options = [f"--kubeconfig={kubeconfig}", f"--nri-socket={tmp_path}/nri.sock"]
    daemon = Daemon(f"--node-name={NODE}", "--simulate=1x16Gi", *options)
    try:
        sublet_simulator.install(daemon.simulator, "1x16Gi")
        faults.unload_driver(daemon.simulator)
        daemon.start(ready=False)
        assert is_unready(daemon, "NvmlUnavailable", "Driver Not Loaded")
        faults.clear(daemon.simulator)
        assert is_unready(daemon, "NriDisconnected", f"{tmp_path}/nri.sock")
        (tmp_path / "nri.sock").symlink_to(NRI_SOCKET)
        assert is_unready(daemon, "PodsNotListed", "pods is forbidden")
        kubectl("create", "clusterrolebinding", "lister", "--clusterrole=cluster-admin", *account)
        assert is_ready()
    finally:
        daemon.close()
        kubectl("delete", "serviceaccount,clusterrole,clusterrolebinding", "unready")
        kubectl("delete", "clusterrolebinding", "lister", "--ignore-not-found")


def test_the_api_server_drops_the_sharing_fields_and_then_keeps_them(start_on_cluster):
    with api_server_down("--feature-gates=DRAConsumableCapacity=false"):
        pass
    try:
        daemon = start_on_cluster("--placement=dra", ready=False).daemon
        assert is_unready(daemon, "GpusNotPublished", "the feature gate DRAConsumableCapacity")
        assert not get("resourceslices")["items"]
    finally:
        with api_server_down():
            pass
    assert is_ready()
    daemon.stop()
    [published] = get("resourceslices")["items"]
    assert {each["attributes"]["mode"]["string"] for each in published["spec"]["devices"]} == {
        "closed"
    }


def test_mps_cannot_start_then_the_guard_cannot_load(pods):
    daemon = pods.daemon
    mps_tool = daemon.simulator / "bin/nvidia-cuda-mps-control"
    mps_tool.chmod(0o644)
    pods.create("shared", fraction(GIB, mode="sm-sharing"), ["sleep", "600"])
    assert is_unready(daemon, "MpsUnavailable", "cannot start")
    mps_tool.chmod(0o755)
    assert is_ready()

    # The smaller is the plain build, which the self-test uses.
    guard = min((daemon.state / "lib").iterdir(), key=lambda path: path.stat().st_size)
    sound = guard.rename(daemon.folder / "guard")
    guard.write_text("not a library")
    ask(StateDir(daemon.state), "checks")
    assert is_unready(daemon, "SelfTestFailed", "the guard is not loaded")
    sound.replace(guard)
    assert is_ready()


def test_the_daemon_is_outside_the_hosts_pid_namespace():
    daemon = Daemon()
    own_namespace = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    options = [f"--kubeconfig={os.environ['KUBECONFIG']}", f"--listen=127.0.0.1:{daemon.port}"]
    command = [*own_namespace, *SUBLET, "run", f"--node-name={NODE}", "--simulate=1x16Gi", *options]
    with subprocess.Popen(command, env=daemon.environment) as process:
        try:
            assert is_unready(daemon, "NriDisconnected", "the Pod needs hostPID")
        finally:
            process.kill()
            (daemon.folder / "log").touch()
            daemon.close()


class Service(Daemon):
    """The shipped unit under a systemd of its own, which has no other units."""

    def __init__(self):
        super().__init__()
        units = self.folder / "units"
        (units / "sublet.service.d").mkdir(parents=True)
        self.state = Path("/var/lib/sublet")  # the cluster has a /var/lib of its own
        self.simulator = self.state / "simulator"
        del self.environment["SUBLET_STATE_DIR"]
        (self.folder / "log").touch()
        settings = UNIT.with_name("sublet.env").read_text() + (
            f"SUBLET_NODE_NAME={NODE}\nSUBLET_SIMULATE=1x16Gi\nSUBLET_LISTEN=:{self.port}\n"
        )
        settings += f"SUBLET_NRI_PLUGIN_DIR={os.environ['SUBLET_NRI_PLUGIN_DIR']}\n"
        settings = settings.replace("/etc/sublet/kubeconfig", os.environ["KUBECONFIG"])
        (self.folder / "env").write_text(settings)
        unit = UNIT.read_text().replace(UNIT_PROGRAM, " ".join(SUBLET))
        unit = unit.replace("/etc/sublet/sublet.env", str(self.folder / "env"))
        (units / "sublet.service").write_text(unit)
        (units / "sublet.service.d/test.conf").write_text(
            f"[Service]\nRestart=no\nStandardError=append:{self.folder}/log\n"
            # The checkout may lie in /tmp, which the unit hides.
            f"BindReadOnlyPaths={UNIT.parents[1]} {sys.prefix}\n"
        )
        for target in ("default", "basic"):
            (units / f"{target}.target").write_text("[Unit]\nDescription=empty\n")
        self._manager_environment = {
            "SYSTEMD_UNIT_PATH": str(units),
            "SYSTEMD_GENERATOR_PATH": "",
            "SYSTEMD_ENVIRONMENT_GENERATOR_PATH": "",
            "XDG_RUNTIME_DIR": "/run/systemd",
            "XDG_CONFIG_HOME": "/var/lib",  # where a user's StateDirectory= goes, by version
            "XDG_STATE_HOME": "/var/lib",
            "PATH": os.environ["PATH"],
        }
        # Only it may think that systemd booted this machine: the kubelet would act on that.
        script = (
            "mkdir -p /run/systemd && mount -t tmpfs tmpfs /run/systemd && "
            "mkdir /run/systemd/system && for tree in systemd unified; do "
            "mkdir -p /sys/fs/cgroup/$tree/manager && "
            "echo $$ >/sys/fs/cgroup/$tree/manager/cgroup.procs; done && "
            f"exec {SYSTEMD} --user --log-target=console"
        )
        self._manager = subprocess.Popen(
            ["unshare", "--mount", "sh", "-c", script], env=self._manager_environment
        )
        eventually(lambda: self.systemctl("is-system-running", check=False) == "running")

    def systemctl(self, *arguments, check=True):
        command = ["nsenter", f"--target={self._manager.pid}", "--mount", "systemctl", "--user"]
        return run(*command, *arguments, env=self._manager_environment, check=check).stdout.strip()

    def close(self):
        print(self.systemctl("status", "sublet", "--lines=0", check=False))
        self.systemctl("stop", "sublet", check=False)
        self._manager.kill()
        self._manager.wait()
        super().close()
        shutil.rmtree(self.state, ignore_errors=True)


@pytest.mark.skipif(not SYSTEMD.exists(), reason="needs systemd")
def test_under_systemd_a_crash_withdraws_the_node_and_spares_mps():
    service = Service()
    pods = Pods(service)
    try:
        service.systemctl("start", "sublet")
        assert is_ready()
        pid = int(service.systemctl("show", "--value", "-pMainPID", "sublet"))
        assert "Seccomp:\t2" in Path(f"/proc/{pid}/status").read_text()
        assert os.statvfs(f"/proc/{pid}/root/etc").f_flag & os.ST_RDONLY
        for needed in ("/sys/fs/cgroup/unified", "/dev/shm"):
            assert not os.statvfs(f"/proc/{pid}/root{needed}").f_flag & os.ST_RDONLY
        shared = pods.worker("shared", fraction(4 * GIB, mode="sm-sharing")).holding(GIB)
        mps = eventually(lambda: len(found := service.mps_processes()) == 2 and found)

        os.kill(pid, signal.SIGKILL)
        condition_becomes("False", "DaemonStopped")
        service.systemctl("start", "sublet")
        assert is_ready()
        assert (shared.plain(GIB), shared.plain(2 * GIB)) == (OK, OUT_OF_MEMORY)
        assert not any(process.has_exited() for process in mps)

        stranger = {
            "securityContext": {"runAsUser": 65534},
            "command": ["/usr/bin/python3", *service.switchboard.arguments],
        }
        terms = fraction(GIB, 16 * GIB, mode="sm-sharing") | {"sublet/on-reclaim": "terminate"}
        borrower = pods.worker("borrower", terms, container=stranger).holding(13 * GIB)
        assert shared.plain(3 * GIB // 2) == OK
        assert borrower.exits()

        service.systemctl("stop", "sublet")
        assert condition()["reason"] == "DaemonStopped"
        assert shared.is_alive() and not any(process.has_exited() for process in mps)
        service.systemctl("kill", "sublet")
        eventually(lambda: all(process.has_exited() for process in mps))
    finally:
        pods.close()
        service.close()
