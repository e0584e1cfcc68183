"""A containerd of a test's own, driven through its CRI as the kubelet would."""

import hashlib
import io
import json
import platform
import subprocess
import tarfile
import uuid
from contextlib import suppress
from pathlib import Path

import grpc

from support import eventually
from support.runtime import pack

IMAGE = "localhost/pause:test"
CONFIGURATION = """
version = 2
root = "{folder}/root"
state = "{folder}/state"
disabled_plugins = ["io.containerd.internal.v1.opt"]
grpc.address = "{folder}/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{image}"
  restrict_oom_score_adj = true
  disable_apparmor = true
  containerd.snapshotter = "native"
[plugins."io.containerd.nri.v1.nri"]
  disable = false
  socket_path = "{folder}/nri/nri.sock"
"""


def archive(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def pause_image(folder):
    source = b"int pause(void); int main(void) { pause(); }"
    subprocess.run(["cc", "-static", "-xc", "-o", folder / "pause", "-"], input=source, check=True)
    layer = archive({"pause": (folder / "pause").read_bytes()})
    configuration = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": {"Cmd": ["/pause"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "image.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    documents = {"image.json": configuration, "manifest.json": manifest}
    return archive({"layer.tar": layer} | {n: json.dumps(d).encode() for n, d in documents.items()})


class Containerd:
    def __init__(self, folder):
        self.folder = folder
        self.nri_socket = folder / "nri/nri.sock"
        self._sandboxes = []
        (folder / "config.toml").write_text(CONFIGURATION.format(folder=folder, image=IMAGE))
        with (folder / "log").open("wb") as log:
            command = ["containerd", "--config", folder / "config.toml"]
            self._process = subprocess.Popen(command, stdout=log, stderr=log)
        self._channel = grpc.insecure_channel(f"unix://{folder}/containerd.sock")

    def load_image(self):
        eventually(self.nri_socket.exists)
        ctr = ["ctr", "-a", self.folder / "containerd.sock", "-n", "k8s.io"]
        load = [*ctr, "images", "import", "--local", "--snapshotter=native", "-"]
        subprocess.run(load, input=pause_image(self.folder), check=True)
        eventually(lambda: self._call("ImageService/ImageStatus", {1: {1: IMAGE}}))

    def run(self, name, annotations, command, mounts, devices, user=0):
        on_the_nodes_network = {1: 2, 2: 1}
        pod = {
            1: {1: name, 2: uuid.uuid4(), 3: "default"},
            3: self.folder,
            7: [{1: key, 2: value} for key, value in annotations.items()],
            8: {2: {1: on_the_nodes_network}},
        }
        sandbox = self._id_from("RunPodSandbox", {1: pod})
        self._sandboxes.append(sandbox)
        container = {
            1: {1: "main"},
            2: {1: IMAGE},
            3: command,
            7: [{1: path, 2: path, 3: True} for path in mounts],
            8: [{1: path, 2: path, 3: "rw"} for path in devices],
            11: f"{name}.log",
            15: {2: {3: on_the_nodes_network, 5: {1: user}}},
        }
        created = self._id_from("CreateContainer", {1: sandbox, 2: container, 3: pod})
        self._call("RuntimeService/StartContainer", {1: created})

    def close(self):
        eventually(lambda: all(map(self._remove, self._sandboxes)))
        # A container that exits by itself at that moment is cleared away in the background.
        eventually(lambda: f"{self.folder}/state" not in Path("/proc/mounts").read_text())
        self._channel.close()
        self._process.terminate()
        self._process.wait()
        for log in self.folder.glob("*log"):
            print(log.name, log.read_text()[-1500:])

    def _remove(self, sandbox):
        """Fails if a container exits just then. The kubelet tries again too."""
        with suppress(grpc.RpcError):
            self._call("RuntimeService/RemovePodSandbox", {1: sandbox})
            return True
        return False

    def _id_from(self, method, fields):
        return self._call(f"RuntimeService/{method}", fields)[2:].decode()

    def _call(self, method, fields):
        call = self._channel.unary_unary(f"/runtime.v1.{method}")
        return call(pack(fields), timeout=60, wait_for_ready=True)
