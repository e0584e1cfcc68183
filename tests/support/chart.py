"""What is shipped: the wheel, the Helm chart and the systemd unit."""

import atexit
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from functools import cache
from pathlib import Path

import pytest

from support import eventually
from support.cluster import NODE, api, host_paths, kubectl
from support.daemon import Daemon

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/chart"
UNIT = ROOT / "systemd/sublet.service"
UNIT_PROGRAM = "/opt/sublet/bin/sublet"
CONDITION = "gpu-fractioning.nvidia.com/Ready"
NAMESPACE = "sublet"


def tool(name):
    return shutil.which(name) or pytest.skip(f"needs {name}")


def uv():
    return os.environ.get("UV") or tool("uv")  # `uv run` sets it


def run(*command, check=True, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def helm(*arguments, values=None, check=True):
    if values is None:
        return run(tool("helm"), *arguments, check=check)
    return run(tool("helm"), *arguments, "--values=-", input=json.dumps(values), check=check)


def build_wheel(folder, *options):
    run(uv(), "build", "--wheel", f"--out-dir={folder}", *options, ROOT)
    [wheel] = folder.glob("*.whl")
    return wheel


def kubeconfig_of(account, path, *token_options):
    config = json.loads(kubectl("config", "view", "--raw", "-ojson"))
    token = kubectl("create", "token", account, *token_options).strip()
    config["users"][0]["user"] = {"token": token}
    path.write_text(json.dumps(config))
    return path


def condition():
    conditions = api("GET", f"/api/v1/nodes/{NODE}")["status"]["conditions"]
    return next((each for each in conditions if each["type"] == CONDITION), {})


def condition_becomes(status, reason):
    """Returns its message."""
    found = {}

    def has_become():
        found.update(condition())
        return (found.get("status"), found.get("reason")) == (status, reason)

    try:
        eventually(has_become, 60)
    except AssertionError:
        raise AssertionError(f"the condition is still {found}") from None
    return found["message"]


@cache
def installed_wheel():
    """A venv with the built wheel, and nothing of the checkout."""
    folder = Path(tempfile.mkdtemp(prefix="sublet-wheel-"))
    atexit.register(shutil.rmtree, folder)
    wheel, venv = build_wheel(folder, "--offline"), folder / "venv"
    # By its real path, which is the one that the Pod has mounted.
    run(os.path.realpath(sys.executable), "-m", "venv", "--without-pip", venv)
    run(uv(), "pip", "install", "--offline", "--no-deps", "-p", venv, wheel)
    # The cluster reaches no index, so the dependencies are those that the tests run with.
    [packages] = venv.glob("lib/python*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return venv


class Release(Daemon):
    """The chart on the test cluster."""

    def __init__(self):
        tool("helm")
        self.venv = installed_wheel()
        super().__init__()

    def values(self, *trees):
        """The `sublet` of any such tree is run in place of the wheel's."""
        paths = host_paths(self.venv, sysconfig.get_path("purelib"), *trees)
        programs = "".join(f"{tree}/bin:" for tree in (*trees, self.venv))
        return {
            "image": {"repository": "localhost/busybox", "tag": "lab", "pullPolicy": "Never"},
            "options": {"simulate": "2x16Gi", "hostBudget": "2Gi"},
            "stateDir": str(self.state),
            "nriPluginDir": os.environ["SUBLET_NRI_PLUGIN_DIR"],
            "hostNetwork": True,  # there is no kube-proxy
            "listenAddress": "192.0.2.1",
            "port": self.port,
            "admissionPolicies": {"devices": {"schedulerAccounts": ["admin"]}},
            "extraEnv": [{"name": "PATH", "value": f"{programs}/bin"}],
            "extraVolumes": [
                {"name": f"v{i}", "hostPath": {"path": path}} for i, path in enumerate(paths)
            ],
            "extraVolumeMounts": [
                {
                    "name": f"v{i}",
                    "mountPath": path,
                    "readOnly": Path(path) not in (self.venv, *trees),
                }
                for i, path in enumerate(paths)
            ],
        }

    def install(self, *options):
        place = [f"--namespace={NAMESPACE}", "--create-namespace"]
        helm("upgrade", "--install", "sublet", CHART, *place, *options, values=self.values())

    def install_released(self, tree):
        values = self.values(tree) | {"runtimeClassName": "", "followDriverUpgrades": False}
        del values["nriPluginDir"]
        place = [f"--namespace={NAMESPACE}", "--create-namespace"]
        helm("install", "sublet", tree / "deploy/chart", *place, values=values)

    def uninstall(self, *options):
        helm("uninstall", "sublet", f"--namespace={NAMESPACE}", "--ignore-not-found", *options)

    def pods(self):
        selector = "labelSelector=app.kubernetes.io/name=sublet"
        return api("GET", f"/api/v1/namespaces/{NAMESPACE}/pods?{selector}")["items"]

    def replace_daemon(self):
        """Deletes its Pod, and returns when the next one is ready."""
        [old] = self.pods()
        api("DELETE", f"/api/v1/namespaces/{NAMESPACE}/pods/{old['metadata']['name']}")
        self.await_successor(old)

    def await_successor(self, old):
        def is_replaced():
            live = [pod for pod in self.pods() if pod["status"]["phase"] != "Succeeded"]
            assert len(live) <= 1
            return live and live[0]["metadata"]["uid"] != old["metadata"]["uid"]

        eventually(is_replaced, 60)
        condition_becomes("True", "AllDaemonsReady")

    def execute_in_pod(self, *command):
        return kubectl("exec", f"-n{NAMESPACE}", "daemonset/sublet", "--", *command, check=False)

    def close(self):
        logs = kubectl("logs", f"-n{NAMESPACE}", "daemonset/sublet", check=False).stdout
        (self.folder / "log").write_text(logs)
        self.uninstall("--no-hooks")
        kubectl("delete", "pods", f"-n{NAMESPACE}", "--all", "--grace-period=2")
        super().close()
