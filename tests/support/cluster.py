"""The test cluster of tests/lab. Tests reach it by running inside it."""

import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

import sublet_simulator
from support import MIB, eventually

NODE = "lab-node"
MARKER = Path("/run/k8s-lab")
IMAGE = "localhost/busybox:lab"


def lab_folder():
    return Path(MARKER.read_text().strip())


def kubectl(*arguments, stdin=None, check=True):
    result = subprocess.run(["kubectl", *arguments], input=stdin, capture_output=True, text=True)
    assert not check or result.returncode == 0, result.stderr
    return result.stdout if check else result


def get(*arguments):
    return json.loads(kubectl("get", *arguments, "-o", "json"))


def apply(*objects):
    kubectl(
        "apply", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    )


def restart(component):
    subprocess.run([lab_folder() / "restart", component], check=True)


def fraction(request, limit=None, gpus=(0,), mode=None, container="main"):
    """Annotations as KAI's binder writes them where CDI is on."""
    prefix = f"nvidia.com/container.{container}"
    devices = [f"k8s.device-plugin.nvidia.com/gpu={sublet_simulator.uuid(gpu)}" for gpu in gpus]
    annotations = {
        f"{prefix}.gpu-memory.request": f"{request // MIB}Mi",
        f"{prefix}.gpu-memory.limit": limit and f"{limit // MIB}Mi",
        f"{prefix}.gpu-compute.mode": mode,
        f"{prefix}.gpus.devices": ",".join(devices),
        "received-resource-type": "Fraction",
    }
    return {key: value for key, value in annotations.items() if value}


def host_paths(*extra):
    """The only image is busybox, so a Pod borrows the host's Python and C library."""
    paths = {"/usr", "/lib", "/lib64", os.path.realpath(sys.base_prefix), *map(str, extra)}
    return sorted(path for path in paths if Path(path).exists())


class Pods:
    """A test's own Pods. `daemon` is a support.daemon.Daemon that serves the cluster."""

    def __init__(self, daemon):
        self.daemon = daemon
        self._suffix = uuid.uuid4().hex[:6]

    def name(self, name):
        return f"{name}-{self._suffix}"

    def tenant_name(self, name):
        return f"default/{self.name(name)}/main"

    def create(self, name, annotations, command=None, **spec):
        """With no command the Pod runs a worker; with one, it is plain busybox."""
        paths = [] if command else host_paths(self.daemon.switchboard.folder)
        container = {
            "name": "main",
            "image": IMAGE,
            "imagePullPolicy": "Never",
            "command": command or self.daemon.switchboard.command,
            "volumeMounts": [
                {"name": f"v{i}", "mountPath": path, "readOnly": True}
                for i, path in enumerate(paths)
            ],
        } | spec.pop("container", {})
        spec = {
            "nodeName": NODE,
            "restartPolicy": "Never",
            "hostNetwork": True,
            "automountServiceAccountToken": False,
            "terminationGracePeriodSeconds": 1,
            "containers": [container],
            "volumes": [{"name": f"v{i}", "hostPath": {"path": p}} for i, p in enumerate(paths)],
        } | spec
        metadata = {
            "name": self.name(name),
            "annotations": annotations,
            "labels": {"test": self._suffix},
        }
        apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})

    def worker(self, name, annotations, **spec):
        self.create(name, annotations, **spec)
        assert self.daemon.switchboard.has_caller(60), self.state(name)
        return self.daemon.switchboard.accept()

    def status(self, name):
        return get("pod", self.name(name))["status"].get("containerStatuses", [{}])[0]

    def state(self, name):
        return self.status(name).get("state", {})

    def refusal(self, name):
        """The message that keeps the container from being created."""

        def message():
            waiting = self.state(name).get("waiting", {})
            return waiting.get("reason") == "CreateContainerError" and waiting["message"]

        return eventually(message)

    def output(self, name):
        """What the container printed, once it has ended."""
        eventually(lambda: "terminated" in self.state(name))
        return kubectl("logs", self.name(name))

    def events(self, name, reason):
        selector = f"involvedObject.name={self.name(name)},reason={reason}"
        return get("events", "--field-selector", selector)["items"]

    def annotate(self, name, key, value):
        kubectl("annotate", "--overwrite", "pod", self.name(name), f"{key}={value}")

    def delete(self, name):
        kubectl("delete", "pod", self.name(name), "--wait=false")

    def close(self):
        self.daemon.end_tenants()
        kubectl("delete", "pods", f"-ltest={self._suffix}", "--wait=false", "--grace-period=1")
        kubectl("wait", "pods", f"-ltest={self._suffix}", "--for=delete", check=False)
