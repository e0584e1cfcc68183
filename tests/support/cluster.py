"""The test cluster of tests/lab. Tests reach it by running inside it."""

import http.client
import json
import os
import signal
import ssl
import subprocess
import sys
import uuid
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path

import yaml

import sublet_simulator
from support import MIB, eventually

NODE = "lab-node"
MARKER = Path("/run/k8s-lab")
IMAGE = "localhost/busybox:lab"
RESOURCES = "/apis/resource.k8s.io/v1"
PODS = "/api/v1/namespaces/default/pods"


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


@cache
def _credentials():
    config = yaml.safe_load(Path(os.environ["KUBECONFIG"]).read_text())
    authority = config["clusters"][0]["cluster"]["certificate-authority"]
    return ssl.create_default_context(cafile=authority), config["users"][0]["user"]["token"]


def api(method, path, body=None):
    """For what tests do often: each start of kubectl takes a tenth of a second."""
    context, token = _credentials()
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    headers = {"Authorization": f"Bearer {token}", "Content-Type": kind}
    with closing(http.client.HTTPSConnection("127.0.0.1", context=context, timeout=30)) as server:
        server.request(method, path, body and json.dumps(body), headers)
        response = server.getresponse()
        text = response.read().decode()
    assert response.status < 300, text
    return json.loads(text) if response.headers.get_content_subtype() == "json" else text


def new_namespace(name, **annotations):
    name = f"{name}-{uuid.uuid4().hex[:6]}"
    api("POST", "/api/v1/namespaces", {"metadata": {"name": name, "annotations": annotations}})
    eventually(lambda: api("GET", f"/api/v1/namespaces/{name}/serviceaccounts")["items"])
    return name


def restart(component, *flags):
    def boots():
        return (lab_folder() / "log/containerd.log").read_text().count("successfully booted")

    earlier = boots()
    subprocess.run([lab_folder() / "restart", component, *flags], check=True)
    if component == "containerd":  # a kubelet that starts before its CRI answers gives up
        eventually(lambda: boots() > earlier)


@contextmanager
def api_server_down(*flags):
    """It comes back with those flags."""
    os.kill(int((lab_folder() / "state/pid/apiserver").read_text()), signal.SIGKILL)
    try:
        yield
    finally:
        restart("apiserver", *flags)
        eventually(_api_server_is_ready, 90)


def _api_server_is_ready():
    with suppress(OSError, AssertionError):
        return api("GET", "/readyz")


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

    def __init__(self, daemon, namespace="default", node=NODE):
        """With no node, the stock scheduler places them."""
        self.daemon, self.namespace, self._node = daemon, namespace, node
        self.path = f"/api/v1/namespaces/{namespace}/pods"
        self._suffix = uuid.uuid4().hex[:6]
        self._callers = {}

    def name(self, name):
        return f"{name}-{self._suffix}"

    def tenant_name(self, name):
        return f"{self.namespace}/{self.name(name)}/main"

    def create(self, name, annotations, command=None, **spec):
        api("POST", self.path, self.manifest(name, annotations, command, **spec))

    def manifest(self, name, annotations, command=None, **spec):
        """With no command the Pod runs a worker; with one, it is plain busybox."""
        paths = [] if command else host_paths(self.daemon.switchboard.folder)
        container = {
            "name": "main",
            "image": IMAGE,
            "imagePullPolicy": "Never",
            "command": command or [*self.daemon.switchboard.command, name],
            "volumeMounts": [
                {"name": f"v{i}", "mountPath": path, "readOnly": True}
                for i, path in enumerate(paths)
            ],
        } | spec.pop("container", {})
        spec = {
            "nodeName": self._node,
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
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}

    def claim(self, name, memory, count=1, compute=None, **parameters):
        """Writes a ResourceClaim, and returns the part of a Pod's spec that uses it."""
        amounts = {"memory": memory} | ({"compute": compute} if compute else {})
        request = {"deviceClassName": "sublet", "count": count, "capacity": {"requests": amounts}}
        config = [{"opaque": {"driver": "sublet", "parameters": parameters}}] if parameters else []
        spec = {"devices": {"requests": [{"name": "share", "exactly": request}], "config": config}}
        path = f"{RESOURCES}/namespaces/{self.namespace}/resourceclaims"
        api("POST", path, {"metadata": {"name": name}, "spec": spec})
        return {
            "resourceClaims": [{"name": "gpu", "resourceClaimName": name}],
            "container": {"resources": {"claims": [{"name": "gpu"}]}},
        }

    def unprivileged(self, name, uid):
        """A `container` whose worker runs as that user, and has not even an environment."""
        # The tests' own interpreter may lie in a home folder that other users cannot enter.
        python = ["env", "-i", "/usr/bin/python3", *self.daemon.switchboard.arguments, name]
        locked_down = {"runAsUser": uid, "readOnlyRootFilesystem": True}
        return {"command": python, "securityContext": locked_down}

    def accept(self, name):
        """The next worker to start in that Pod."""
        while name not in self._callers:
            assert self.daemon.switchboard.has_caller(60), (self.log(name), self.state(name))
            worker = self.daemon.switchboard.accept()
            self._callers[worker.evaluate("(sys.argv + [None])[2]") or name] = worker
        return self._callers.pop(name)

    def worker(self, name, annotations, **spec):
        self.create(name, annotations, **spec)
        return self.accept(name)

    def workers(self, **annotations_by_name):
        """Starts them side by side."""
        for name, annotations in annotations_by_name.items():
            self.create(name, annotations)
        return [self.accept(name) for name in annotations_by_name]

    def tenant(self, name, gpu=0):
        return self.daemon.tenants(gpu).get(self.tenant_name(name))

    def get(self, name):
        return api("GET", f"{self.path}/{self.name(name)}")

    def is_unschedulable(self, name):
        conditions = self.get(name)["status"].get("conditions", [])
        return any(each.get("reason") == "Unschedulable" for each in conditions)

    def status(self, name):
        return self.get(name)["status"].get("containerStatuses", [{}])[0]

    def state(self, name):
        return self.status(name).get("state", {})

    def disruption(self, name):
        conditions = self.get(name)["status"]["conditions"]
        return next((each for each in conditions if each["type"] == "DisruptionTarget"), None)

    def refusal(self, name):
        """The message that keeps the container from being created."""

        def message():
            waiting = self.state(name).get("waiting", {})
            return waiting.get("reason") == "CreateContainerError" and waiting["message"]

        return eventually(message)

    def output(self, name):
        """What the container printed, once it has ended."""
        eventually(lambda: "terminated" in self.state(name))
        return self.log(name)

    def log(self, name):
        """Of the container's current run; None while there is none."""
        with suppress(AssertionError):
            return api("GET", f"{self.path}/{self.name(name)}/log")

    def events(self, name, reason):
        selector = f"involvedObject.name={self.name(name)},reason={reason}"
        path = f"/api/v1/namespaces/{self.namespace}/events?fieldSelector={selector}"
        return api("GET", path)["items"]

    def event(self, name, reason):
        """Waits for such an Event, and returns its message."""
        return eventually(lambda: self.events(name, reason))[0]["message"]

    def mps(self, command):
        """The words that MPS's control tool answers."""
        pipes = {"CUDA_MPS_PIPE_DIRECTORY": str(self.daemon.state / "mps/pipes")}
        tool = self.daemon.simulator / "bin/nvidia-cuda-mps-control"
        return subprocess.check_output([tool], input=command, env=pipes, text=True).split()

    def annotate(self, name, key, value):
        api("PATCH", f"{self.path}/{self.name(name)}", {"metadata": {"annotations": {key: value}}})

    def delete(self, name, grace=1):
        api("DELETE", f"{self.path}/{self.name(name)}?gracePeriodSeconds={grace}")

    def close(self):
        """The Pods go first, so that none is restarted. The kubelet tidies up in its own time."""
        try:
            api("DELETE", f"{self.path}?labelSelector=test={self._suffix}&gracePeriodSeconds=0")
        finally:
            self.daemon.end_tenants()
