"""Real containers, created through containerd's CRI with NRI, on either driver."""

import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from support import GIB, MIB, OK, OUT_OF_MEMORY
from support.cluster import host_paths
from support.cri import Containerd
from support.daemon import Daemon

pytestmark = [
    pytest.mark.root,
    pytest.mark.skipif(not shutil.which("containerd"), reason="needs containerd, ctr and runc"),
]
DRIVERS = [
    pytest.param(["--simulate=1x16Gi"], id="simulated", marks=pytest.mark.cluster),
    pytest.param([], id="real", marks=pytest.mark.gpu),
]


@pytest.fixture(params=DRIVERS)
def node_and_runtime(request):
    with ExitStack() as cleanup:
        runtime = Containerd(Path(cleanup.enter_context(tempfile.TemporaryDirectory())))
        cleanup.callback(runtime.close)
        runtime.load_image()
        node = Daemon("--standalone", f"--nri-socket={runtime.nri_socket}", *request.param)
        cleanup.callback(node.close)
        yield node.start(), runtime


@pytest.mark.parametrize("mode", ["time-slicing", "sm-sharing"])
def test_the_cap_and_a_reclaim_from_two_borrowers(node_and_runtime, mode):
    node, runtime = node_and_runtime

    def container(name, request, limit, user=0):
        key = "nvidia.com/container.main"
        annotations = {
            f"{key}.gpu-memory.request": f"{request // MIB}Mi",
            f"{key}.gpu-memory.limit": f"{limit // MIB}Mi",
            f"{key}.gpu-compute.mode": mode,
            f"{key}.gpus.devices": node.gpu()["uuid"],
        }
        # The driver's files and devices stand in for the container toolkit.
        mounts = host_paths(node.switchboard.folder, "/etc/ld.so.cache")
        devices = [path for path in Path("/dev").glob("nvidia*") if path.is_char_device()]
        command = ["/usr/bin/python3", *node.switchboard.arguments]
        runtime.run(name, annotations, command, mounts, devices, user)
        return node.switchboard.accept()

    bystander = container("bystander", 2 * GIB, 2 * GIB, user=65534).holding(GIB // 2)
    assert bystander.memory_info()["total"] == 2 * GIB
    assert bystander.plain(3 * GIB // 2) == OUT_OF_MEMORY
    first = container("first", GIB, node.part(1), user=1000).holding(node.part(0.45))
    second = container("second", GIB, node.part(1)).holding(0)
    owner = container("owner", node.part(0.65), node.part(0.8)).holding(0)
    second.fill()
    assert owner.plain(node.part(0.65)) == OK
    assert first.exits() and second.exits()
    assert bystander.plain(GIB // 4) == OK
    assert "MPS did not terminate" not in node.log_text()
