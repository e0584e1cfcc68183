"""The doorkeeper against a scripted runtime. tests/cluster has it under containerd."""

import asyncio
import shutil
from pathlib import Path

import pytest

from sublet.nri.doorkeeper import PLUGIN, Doorkeeper
from sublet.settings import StateDir
from support import GIB
from support.cluster import fraction
from support.runtime import CallError, Container, Runtime

PREFIX = "nvidia.com/container."


@pytest.fixture
async def runtime(tmp_path, monkeypatch):
    monkeypatch.setattr("sublet.nri.doorkeeper.HOST", tmp_path / "host")
    monkeypatch.setattr("sublet.nri.doorkeeper.join_cgroups_of_init", lambda pid: None)
    (tmp_path / "state").mkdir()
    runtime = Runtime()

    def shake_hands():
        assert b"sublet-doorkeeper" in runtime.accept()
        assert runtime.configure() == 0x8
        bulky = [Container(f"plain-{n}", {"bulk": "x" * 250_000}) for n in range(16)]
        assert runtime.synchronize(bulky, more=True)[2] == [True]
        assert runtime.synchronize([])[2] == []

    plugins = Path("/plugins")
    doorkeeper = Doorkeeper(StateDir(tmp_path / "state"), runtime.socket, plugins, PREFIX)
    await asyncio.gather(doorkeeper.post(), asyncio.to_thread(shake_hands))
    await doorkeeper.post()  # a second would wait for a handshake in vain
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


def test_it_is_the_only_executable_that_the_runtime_is_left(runtime, tmp_path):
    modes = {
        path.name: path.stat().st_mode & 0o111 for path in (tmp_path / "host/plugins").iterdir()
    }
    assert modes == {PLUGIN: 0o100, f"{PLUGIN}.state": 0}


def test_it_leaves_once_the_state_folder_is_removed(runtime, tmp_path):
    shutil.rmtree(tmp_path / "state")
    assert is_let_in(runtime, fraction(GIB))
    assert runtime.connection.recv(1) == b""
