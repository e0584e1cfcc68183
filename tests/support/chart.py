"""What is shipped: the wheel, the Helm chart and the systemd unit."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from support import eventually
from support.cluster import NODE, get, host_paths, kubectl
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
    conditions = get("node", NODE)["status"]["conditions"]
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


class Release(Daemon):
    """The chart on the test cluster. It has the built wheel, and nothing of the checkout."""

    def __init__(self):
        super().__init__()
        self._venv = self.folder / "venv"
        # The cluster reaches no index, so the dependencies are those that the tests run with.
        wheel = build_wheel(self.folder, "--offline")
        # By its real path, which is the one that the Pod has mounted.
        run(os.path.realpath(sys.executable), "-m", "venv", "--without-pip", self._venv)
        run(uv(), "pip", "install", "--offline", "--no-deps", "-p", self._venv, wheel)
        self._dependencies = sysconfig.get_path("purelib")
        [packages] = self._venv.glob("lib/python*/site-packages")
        (packages / "dependencies.pth").write_text(self._dependencies)

    def values(self):
        paths = host_paths(self._venv, self._dependencies)
        return {
            "image": {"repository": "localhost/busybox", "tag": "lab", "pullPolicy": "Never"},
            "options": {"simulate": "2x16Gi", "hostBudget": "2Gi"},
            "stateDir": str(self.state),
            "runtimeClassName": "",
            "hostNetwork": True,  # there is no kube-proxy
            "listenAddress": "192.0.2.1",
            "port": self.port,
            "admissionPolicies": {"devices": {"schedulerAccounts": ["admin"]}},
            "extraEnv": [{"name": "PATH", "value": f"{self._venv}/bin:/bin"}],
            "extraVolumes": [
                {"name": f"v{i}", "hostPath": {"path": path}} for i, path in enumerate(paths)
            ],
            "extraVolumeMounts": [
                {"name": f"v{i}", "mountPath": path, "readOnly": path != str(self._venv)}
                for i, path in enumerate(paths)
            ],
        }

    def install(self, *options):
        place = [f"--namespace={NAMESPACE}", "--create-namespace"]
        helm("upgrade", "--install", "sublet", CHART, *place, *options, values=self.values())

    def uninstall(self, *options):
        helm("uninstall", "sublet", f"--namespace={NAMESPACE}", "--ignore-not-found", *options)

    def pods(self):
        return get("pods", f"-n{NAMESPACE}", "-lapp.kubernetes.io/name=sublet")["items"]

    def execute_in_pod(self, *command):
        return kubectl("exec", f"-n{NAMESPACE}", "daemonset/sublet", "--", *command, check=False)

    def close(self):
        logs = kubectl("logs", f"-n{NAMESPACE}", "daemonset/sublet", check=False).stdout
        (self.folder / "log").write_text(logs)
        self.uninstall("--no-hooks")
        eventually(lambda: not self.pods(), 60)
        super().close()
