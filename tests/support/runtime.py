"""A scripted container runtime: its side of NRI, and containers that are a cgroup and a process.

It shares no code with the daemon, so the field numbers here check those of nri.proto.
"""

import itertools
import os
import secrets
import shutil
import socket
import struct
import subprocess
import tempfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from support import eventually

CREATED, RUNNING = 1, 3
EVENTS = {"StartContainer": 6, "StopContainer": 10, "RemoveContainer": 11}
CGROUPS = Path("/sys/fs/cgroup")
UNIFIED = CGROUPS / "unified" if (CGROUPS / "unified").exists() else CGROUPS


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def pack(fields):
    """A protobuf message from {number: value}. A list is repeated, and a dict is a message."""
    data = b""
    for number, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, int):
                data += _varint(number << 3) + _varint(value)
                continue
            value = pack(value) if isinstance(value, dict) else value
            value = value if isinstance(value, bytes) else str(value).encode()
            data += _varint(number << 3 | 2) + _varint(len(value)) + value
    return data


def unpack(data):
    """{number: [values]}, each an int or bytes."""
    fields, stream = defaultdict(list), iter(data)

    def varint(byte):
        return byte if byte < 128 else byte & 127 | varint(next(stream)) << 7

    for byte in stream:
        tag, value = varint(byte), varint(next(stream))
        fields[tag >> 3].append(bytes(itertools.islice(stream, value)) if tag & 7 else value)
    return fields


def text(fields, number):
    return b"".join(fields[number]).decode()


class CallError(Exception):
    def __init__(self, code, message):
        super().__init__(message)
        self.code = code


class Container:
    def __init__(self, pod, annotations):
        self.pod, self.annotations = pod, annotations
        self.id = secrets.token_hex(32)
        self.tenant_name = f"default/{pod}/main"
        self.state = CREATED
        self.environment, self.mounts, self.cdi_devices = {}, {}, []
        self.process = self.cgroup = None
        self.tells_pid = True

    def pod_message(self):
        annotations = [{1: key, 2: value} for key, value in self.annotations.items()]
        return {1: self.pod, 2: self.pod, 3: f"uid-{self.pod}", 4: "default", 6: annotations}

    def message(self):
        mounts = [{1: inside, 3: source} for inside, source in self.mounts.items()]
        pid = self.process.pid if self.process and self.tells_pid else 0
        return {1: self.id, 2: self.pod, 3: "main", 4: self.state, 9: mounts, 12: pid}

    def adjust(self, adjustment):
        variables, mounts = (list(map(unpack, adjustment[number])) for number in (4, 3))
        self.environment = {text(each, 1): text(each, 2) for each in variables if each[2]}
        self.mounts = {text(each, 1): text(each, 3) for each in mounts}
        self.cdi_devices = [text(unpack(each), 1) for each in adjustment[8]]

    def outside(self, path):
        """There is no mount namespace, so a process is given the source of each mount."""
        for inside, source in self.mounts.items():
            if Path(path).is_relative_to(inside):
                return str(source / Path(path).relative_to(inside))
        return os.devnull

    def run_entrypoint(self):
        self.state = RUNNING
        self.process.stdin.close()

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()

    def remove_cgroup(self):
        eventually(lambda: not (self.cgroup / "cgroup.procs").read_text())
        self.cgroup.rmdir()


class Runtime:
    def __init__(self):
        self.socket = Path(tempfile.mkdtemp(prefix="sublet-nri-")) / "nri.sock"
        self.slice = UNIFIED / f"sublet_test_{secrets.token_hex(4)}.slice"
        self.containers = []
        self.per_event_methods = False  # as from NRI 0.12
        self.connection = self._doorkeeper = None
        self._listener = socket.create_server(str(self.socket), family=socket.AF_UNIX)
        self._listener.settimeout(30)

    def accept(self):
        """Hangs up if need be, and returns the registration on the next connection, raw."""
        self.hang_up()
        self.connection = self._listener.accept()[0]
        self.connection.settimeout(30)
        self._streams = itertools.count(1, 2)
        header = self._read(8)
        registration = header + self._read(struct.unpack(">II", header)[1])
        self.connection.sendall(struct.pack(">IIIIBB", 2, 10, 0, 1, 2, 0))
        return registration

    def configure(self, name="scripted", version="1.0"):
        """Returns the mask of events."""
        return self.call("Configure", {2: name, 3: version})[2][0]

    def synchronize(self, containers, more=False):
        pods = [container.pod_message() for container in containers]
        return self.call("Synchronize", {1: pods, 2: [c.message() for c in containers], 3: more})

    def connect(self, containers=()):
        self.accept()
        self.configure()
        self.synchronize(containers)

    def connect_node(self, containers=()):
        """A cluster's daemon also posts a doorkeeper, once. It is taken on, and never asked."""
        self.connect(containers)
        if not self._doorkeeper:
            daemons, self.connection = (self.connection, self._streams), None
            self.connect()
            self._doorkeeper = self.connection
            self.connection, self._streams = daemons

    def hang_up(self):
        if self.connection:
            self.connection.close()

    def send(self, method, fields):
        body = pack({1: "nri.pkg.api.v1alpha1.Plugin", 2: method, 3: fields})
        stream = next(self._streams)
        message = struct.pack(">IIBB", len(body), stream, 1, 0) + body
        self.connection.sendall(struct.pack(">II", 1, len(message)) + message)
        return stream

    def call(self, method, fields):
        stream, message = self.send(method, fields), b""
        while len(message) < 10 or len(message) < 10 + int.from_bytes(message[:4]):
            service, length = struct.unpack(">II", self._read(8))
            assert service == 1 and length <= 4096, "a real runtime hangs up on this frame"
            message += self._read(length)
        assert struct.unpack_from(">IB", message, 4) == (stream, 2)
        response = unpack(message[10:])
        status = unpack(b"".join(response[1]))
        if status[1]:
            raise CallError(status[1][0], text(status, 2))
        return unpack(b"".join(response[2]))

    def announce(self, event, container):
        pod, message = container.pod_message(), container.message()
        if self.per_event_methods or event == "StopContainer":
            self.call(event, {1: pod, 2: message})
        else:
            self.call("StateChange", {1: EVENTS[event], 2: pod, 3: message})

    def create(self, pod, annotations):
        container = Container(pod, annotations)
        reply = self.call("CreateContainer", {1: container.pod_message(), 2: container.message()})
        container.adjust(unpack(b"".join(reply[1])))
        return container

    def spawn(self, container, command=("sleep", "600")):
        """As runc does: the process waits in its cgroup to run the entrypoint. Needs root."""
        if not self.slice.exists():
            self.slice.mkdir()
            if "dmem" in (UNIFIED / "cgroup.controllers").read_text().split():
                for level in (UNIFIED, self.slice):
                    (level / "cgroup.subtree_control").write_text("+dmem")
        container.cgroup = self.slice / f"cri-containerd-{container.id}.scope"
        container.cgroup.mkdir()
        self.containers.append(container)
        container.process = subprocess.Popen(
            ["sh", "-c", 'read _; exec "$@"', "sh", *command],
            env=os.environ | _environment(container),
            stdin=subprocess.PIPE,
        )
        (container.cgroup / "cgroup.procs").write_text(str(container.process.pid))
        return container

    def start(self, container):
        self.announce("StartContainer", container)
        container.run_entrypoint()
        return container

    def close(self):
        for container in self.containers:
            container.kill()
            with suppress(FileNotFoundError):
                container.remove_cgroup()
        with suppress(FileNotFoundError):
            self.slice.rmdir()
        self.hang_up()
        if self._doorkeeper:
            self._doorkeeper.close()
        self._listener.close()
        shutil.rmtree(self.socket.parent)

    def _read(self, size):
        data = b""
        while len(data) < size:
            piece = self.connection.recv(size - len(data))
            assert piece, "the plugin hung up"
            data += piece
        return data


def _environment(container):
    given = dict(container.environment)
    given["CUDA_MPS_PIPE_DIRECTORY"] = container.outside(given.get("CUDA_MPS_PIPE_DIRECTORY", "/"))
    given["CUDA_VISIBLE_DEVICES"] = given.pop("NVIDIA_VISIBLE_DEVICES", "").rpartition("=")[2]
    if preload := container.mounts.get("/etc/ld.so.preload"):
        given["LD_PRELOAD"] = " ".join(map(container.outside, Path(preload).read_text().split()))
    return given
