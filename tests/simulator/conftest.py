import contextlib
import json
import os
import select
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest

import sublet_simulator


class DriverError(Exception):
    """Its text is the error code."""


class Program:
    """A process that uses the driver. `program.cuInit(0)` and so on return the call's outputs."""

    def __init__(self, directory, environment, prefix, channel):
        command = [*prefix, sys.executable, Path(__file__).with_name("program.py"), directory]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            command,
            env=environment,
            stdin=pipe,
            stdout=pipe,
            text=True,
            bufsize=1,
            pass_fds=[channel] if channel else [],
        )
        self.pid, self.channel = self.process.pid, channel

    def send(self, expression):
        print(expression, file=self.process.stdin)

    def is_blocked(self):
        return not select.select([self.process.stdout], [], [], 0.15)[0]

    def receive(self):
        answer = json.loads(self.process.stdout.readline())
        if "error" in answer:
            raise DriverError(answer["error"])
        return answer["value"]

    def evaluate(self, expression):
        self.send(expression)
        return self.receive()

    def __getattr__(self, name):
        if not name.startswith("cu"):
            return lambda *arguments: self.evaluate(f"{name}(*{arguments!r})")

        def call(*arguments):
            result, *outputs = self.call(name, *arguments)
            if result:
                raise DriverError(result)
            return outputs[0] if len(outputs) == 1 else outputs

        return call

    def open_context(self, device=0):
        self.cuInit(0)
        self.context = self.cuDevicePrimaryCtxRetain(..., device)
        self.cuCtxSetCurrent(self.context)
        return self

    def allocate(self, mib):
        return self.cuMemAlloc_v2(..., mib << 20)

    def mapped(self, size, place):
        """The address and the handle of new memory that GPU 0 may read and write."""
        handle = self.cuMemCreate(..., size, place, 0)
        return self.map(handle, size), handle

    def map(self, handle, size):
        address = self.cuMemAddressReserve(..., size, 0, 0, 0)
        self.cuMemMap(address, size, 0, handle, 0)
        self.cuMemSetAccess(address, size, [1, 3], 1)
        return address

    def read(self, address, size):
        result, found = self.copy_out(address, size)
        if result:
            raise DriverError(result)
        return bytes.fromhex(found)

    def word(self, address):
        return int.from_bytes(self.read(address, 4), "little")

    def structure(self, name, count, *arguments):
        """The words of the structure that a call fills in where `...` stands."""
        room = self.place([0xDEAD] * (count + 1))
        getattr(self, name)(*(room if argument is ... else argument for argument in arguments))
        *words, beyond = self.words_at(room, count + 1)
        assert beyond == 0xDEAD
        return words

    def launch(self):
        self.cuLaunchKernel(1, 1, 1, 1, 1, 1, 1, 0, None, None, None)

    def mib_by_pid(self, gpu=0, kind="Compute"):
        return {pid: used / (1 << 20) for pid, used in self.processes(gpu, kind)}

    def kill(self):
        self.process.kill()
        self.process.wait()


class Node:
    """A driver directory, and everything that a test starts on it."""

    def __init__(self, root, cleanup):
        self.directory = root / "driver"
        self.pipes = root / ("longer-than-a-socket-address-" * 4)
        self.logs = root
        self.cleanup = cleanup
        self.environment = {
            "PATH": os.environ["PATH"],
            "CUDA_MPS_PIPE_DIRECTORY": str(self.pipes),
            "CUDA_MPS_LOG_DIRECTORY": str(self.logs),
        }

    def install(self, spec):
        sublet_simulator.install(self.directory, spec)

    def program(self, prefix=(), cgroup=None, channel=None, **variables):
        program = Program(self.directory, self.environment | variables, prefix, channel)
        self.cleanup.enter_context(program.process)
        self.cleanup.callback(program.kill)
        if cgroup:
            Path(cgroup, "cgroup.procs").write_text(str(program.pid))
        return program

    def mps(self, *arguments, stdin=""):
        command = [self.directory / "bin/nvidia-cuda-mps-control", *arguments]
        return subprocess.run(
            command, env=self.environment, input=stdin, capture_output=True, text=True
        )

    def ask_mps(self, command):
        return self.mps(stdin=command).stdout.split()

    def start_mps(self, *arguments):
        self.mps("-d", *arguments).check_returncode()
        self.cleanup.callback(self.ask_mps, "quit -t 0")


@pytest.fixture
def node(tmp_path):
    """Two GPUs of 16Gi, on which a context costs 102 MiB and the driver keeps 81."""
    with contextlib.ExitStack() as cleanup:
        node = Node(tmp_path, cleanup)
        node.install("2x16Gi")
        yield node


@pytest.fixture
def fails():
    return lambda code: pytest.raises(DriverError, match=f"^{code}$")


@pytest.fixture
def eventually():
    def wait(condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    return wait


@pytest.fixture
def cgroup(node):
    """Makes cgroups, by name, below a fresh one. The name "" is that one."""
    mounts = [Path("/sys/fs/cgroup/unified"), Path("/sys/fs/cgroup")]
    tree = next((mount for mount in mounts if (mount / "cgroup.procs").exists()), None)
    if os.geteuid() != 0 or not tree or not os.access(tree, os.W_OK):
        pytest.skip("needs root and a writable cgroup v2 tree")
    root = tree / f"simulator-test-{uuid.uuid4().hex}"
    root.mkdir()

    def remove():
        for directory, _, _ in os.walk(root, topdown=False):
            Path(directory).rmdir()

    def make(name):
        (root / name).mkdir(exist_ok=True)
        return str(root / name)

    node.cleanup.callback(remove)
    return make
