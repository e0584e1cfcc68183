"""The doorkeeper against a scripted runtime. tests/cluster has it under containerd."""

import asyncio
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from sublet.nri.doorkeeper import Doorkeeper
from sublet.nri.preinstalling import PLUGIN, preinstall
from sublet.settings import StateDir
from support import GIB
from support.cluster import fraction
from support.runtime import CallError, Container, Runtime

PREFIX = "nvidia.com/container."


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """All that it has is a shell."""
    root = tmp_path_factory.mktemp("host")
    (root / "bin").mkdir()
    shutil.copy("/bin/sh", root / "bin")
    for library in re.findall(r"/\S+", subprocess.check_output(["ldd", "/bin/sh"], text=True)):
        (root / library[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, root / library[1:])
    return root


def shake_hands(runtime):
    assert b"sublet-doorkeeper" in runtime.accept()
    assert runtime.configure() == 0x8
    bulky = [Container(f"plain-{n}", {"bulk": "x" * 250_000}) for n in range(16)]
    assert runtime.synchronize(bulky, more=True)[2] == [True]
    assert runtime.synchronize([])[2] == []


async def post(runtime, state):
    doorkeeper = Doorkeeper(StateDir(state), runtime.socket, Path("/plugins"), PREFIX)
    await asyncio.gather(doorkeeper.post(), asyncio.to_thread(shake_hands, runtime))
    await doorkeeper.post()  # a second would wait for a handshake in vain


@pytest.fixture
async def runtime(tmp_path, host, monkeypatch):
    monkeypatch.setattr("sublet.nri.preinstalling.HOST", host)
    monkeypatch.setattr("sublet.nri.doorkeeper.join_cgroups_of_init", lambda pid: None)
    (tmp_path / "state").mkdir()
    runtime = Runtime()
    await post(runtime, tmp_path / "state")
    yield runtime
    runtime.close()


def is_let_in(runtime, annotations, mounts=(), mark=None):
    container = Container("pod", annotations)
    container.mounts = dict(mounts)
    message = container.message() | ({6: {1: mark, 2: "true"}} if mark else {})
    try:
        runtime.call("CreateContainer", {1: container.pod_message(), 2: message})
    except CallError as refusal:
        assert "the daemon is away" in str(refusal)
        return False
    return True


def test_only_a_fractional_container_that_the_daemon_has_not_seen_is_refused(runtime, tmp_path):
    claim = {"/.sublet-claims/uid": f"{tmp_path}/state/reservations/uid"}
    assert not is_let_in(runtime, fraction(GIB))
    assert not is_let_in(runtime, {f"{PREFIX}main.gpu-memory.limit": "1Gi", "sublet/seen": "true"})
    assert not is_let_in(runtime, {}, claim)
    assert is_let_in(runtime, {})
    assert is_let_in(runtime, fraction(GIB, container="main-2"))
    assert is_let_in(runtime, fraction(GIB), claim, mark="sublet/seen")
    assert is_let_in(runtime, fraction(GIB), {"/.sublet": f"{tmp_path}/state/tenants/id"})
    with pytest.raises(CallError) as unknown:
        runtime.call("RunPodSandbox", {})
    assert unknown.value.code == 12


@pytest.mark.root
def test_the_runtime_can_start_it_on_a_host_with_no_python(runtime, host, tmp_path):
    assert {path.name for path in (host / "plugins").iterdir()} == {PLUGIN, f"{PLUGIN}.d"}
    state = host / (tmp_path / "state").relative_to("/")
    shutil.copytree(tmp_path / "state", state)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(runtime.socket))
        plugin = subprocess.Popen(
            [shutil.which("chroot"), host, f"/plugins/{PLUGIN}"],
            env={"NRI_PLUGIN_SOCKET": str(connection.fileno())},
            pass_fds=[connection.fileno()],
        )
    shake_hands(runtime)
    assert not is_let_in(runtime, fraction(GIB))
    assert is_let_in(runtime, {})
    shutil.rmtree(state)
    assert is_let_in(runtime, fraction(GIB))
    assert plugin.wait(10) == 0


def test_a_new_copy_replaces_the_old_only_once_it_works(runtime, host, tmp_path, monkeypatch):
    script, copies = host / "plugins" / PLUGIN, host / "plugins" / f"{PLUGIN}.d"
    before = script.read_text()
    monkeypatch.setattr("sys.version", "another")
    with monkeypatch.context() as broken:
        broken.setattr("sublet.system.portable._copy_libraries", lambda *_: None)
        with pytest.raises(OSError, match=r"ld\.so"):
            preinstall(Path("/plugins"), tmp_path / "state")
    assert script.read_text() == before
    preinstall(Path("/plugins"), tmp_path / "state")
    [copy] = copies.iterdir()
    assert copy.name in script.read_text()
    assert copy.name not in before


def test_it_leaves_once_the_state_folder_is_removed(runtime, tmp_path):
    shutil.rmtree(tmp_path / "state")
    assert is_let_in(runtime, fraction(GIB))
    assert runtime.connection.recv(1) == b""
