"""The daemon beside the container toolkit's files, as the GPU Operator and others set them."""

import json

import pytest

import sublet_simulator
from support import GIB, eventually
from support.cluster import fraction
from support.daemon import Daemon
from support.runtime import Runtime

UUID = sublet_simulator.uuid(0)
BARE = fraction(GIB) | {"nvidia.com/container.main.gpus.devices": UUID}
HARDENED = "accept-nvidia-visible-devices-envvar-when-unprivileged = false\n"
OPERATORS = """
[nvidia-container-runtime]
mode = "cdi"
modes.cdi.default-kind = "management.nvidia.com/gpu"
"""


@pytest.fixture
def node():
    runtime = Runtime()
    daemon = Daemon("--standalone", "--simulate=1x16Gi", f"--nri-socket={runtime.socket}")
    try:
        daemon.start(ready=False)
        runtime.connect()
        eventually(lambda: daemon.get("/readyz")[0] == 200)
        yield daemon, runtime
    finally:
        daemon.close()
        runtime.close()


def test_the_toolkits_settings_decide_how_a_gpu_is_handed_over(node):
    daemon, runtime = node

    def write(name, text):
        path = daemon.simulator / "host" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def given():
        container = runtime.create("pod", BARE)
        asked_for = [path for path in container.mounts if "nvidia-container-devices" in path]
        return container.environment["NVIDIA_VISIBLE_DEVICES"], asked_for, container.cdi_devices

    assert given() == (UUID, [], [])
    assert "NVIDIA_GPU_MEMORY_LIMIT" not in runtime.create("pod", BARE).environment

    packages = "etc/nvidia-container-runtime/config.toml"
    write(packages, HARDENED + "accept-nvidia-visible-devices-as-volume-mounts = true\n")
    eventually(lambda: given() == (UUID, [f"/var/run/nvidia-container-devices/{UUID}"], []))

    operators = "usr/local/nvidia/toolkit/.config/nvidia-container-runtime/config.toml"
    write(operators, OPERATORS)
    eventually(lambda: f"no specification names {UUID}" in daemon.get("/readyz")[1])
    assert daemon.get("/readyz")[0] == 503

    kind = "k8s.device-plugin.nvidia.com/gpu"
    write("run/cdi/plugin.json", json.dumps({"kind": kind, "devices": [{"name": UUID}]}))
    eventually(lambda: daemon.get("/readyz")[0] == 200)
    assert given() == (f"{kind}={UUID}", [], [])

    write(operators, HARDENED + OPERATORS)
    eventually(lambda: given()[2] == [f"{kind}={UUID}"])
