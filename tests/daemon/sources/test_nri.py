"""The real daemon against a scripted runtime, for what containerd cannot be made to do."""

import random
import signal

import pytest

import sublet_simulator
from support import GIB, eventually
from support.cluster import fraction
from support.daemon import Daemon
from support.runtime import CallError, Container, Runtime

SMALL = fraction(GIB)
VALIDATE = 0x2000


@pytest.fixture(scope="module")
def node():
    runtime = Runtime()
    options = [f"--nri-socket={runtime.socket}", "--required-plugin", "--inject-cdi-device"]
    daemon = Daemon("--standalone", "--simulate=1x16Gi", *options)
    try:
        daemon.start(ready=False)
        eventually(lambda: daemon.status()["driver"])
        yield daemon, runtime
    finally:
        daemon.close()
        runtime.close()


@pytest.fixture
def daemon(node):
    return node[0]


@pytest.fixture
def runtime(node):
    daemon, runtime = node
    for container in runtime.containers:
        container.kill()
    runtime.connect()
    eventually(lambda: daemon.gpu()["state"] == "idle")
    return runtime


def admitted(daemon):
    return {name.split("/")[1] for name in daemon.tenants()}


def test_the_registration_is_the_known_good_one_with_our_name(runtime):
    assert runtime.accept() == bytes.fromhex(
        "00000002 00000046 0000003c 00000001 01 00"
        "0a1c 6e72692e706b672e6170692e7631616c706861312e52756e74696d65"
        "120e 5265676973746572506c7567696e"
        "1a0c 0a06 7375626c6574 1202 3130"
    )


@pytest.mark.parametrize("per_event_methods", [False, True])
def test_both_styles_of_event_reach_the_ledger(daemon, runtime, per_event_methods):
    runtime.per_event_methods = per_event_methods
    stopped, removed, _ = (runtime.create(name, SMALL) for name in ("stopped", "removed", "stays"))
    runtime.announce("StopContainer", stopped)
    runtime.announce("RemoveContainer", removed)
    assert admitted(daemon) == {"stays"}
    with pytest.raises(CallError, match="created while sublet was away"):
        runtime.announce("StartContainer", Container("unannounced", SMALL))
    runtime.announce("StartContainer", Container("plain", {}))
    with pytest.raises(CallError) as unknown:
        runtime.call("RunPodSandbox", {})
    assert unknown.value.code == 12


def test_only_a_fractional_container_gets_its_cdi_device(runtime):
    uuid, key = sublet_simulator.uuid(0), "nvidia.com/container.main.gpus.devices"
    bare = runtime.create("bare", SMALL | {key: uuid})
    assert bare.cdi_devices == [f"k8s.device-plugin.nvidia.com/gpu={uuid}"]
    named = runtime.create("named", SMALL | {key: f"nvidia.com/gpu={uuid}"})
    assert named.cdi_devices == [f"nvidia.com/gpu={uuid}"]
    plain = runtime.create("plain", {key: uuid})
    assert (plain.environment, plain.mounts, plain.cdi_devices) == ({}, {}, [])


def test_a_runtime_that_drops_cdi_devices_makes_the_node_unready(daemon, runtime):
    assert "handover: ok" in daemon.get("/readyz")[1]
    runtime.accept()
    runtime.configure("containerd", "v2.0.11")
    runtime.synchronize([])
    status, text = daemon.get("/readyz")
    assert status == 503 and "containerd v2.0.11 drops CDI devices" in text
    with pytest.raises(CallError, match="would have no GPU"):
        runtime.create("pod", SMALL)
    assert not admitted(daemon)


def test_a_long_reply_comes_in_frames_that_the_runtime_can_read(runtime):
    devices = ",".join(f"vendor{n}.example/gpu={sublet_simulator.uuid(0)}" for n in range(60))
    container = runtime.create("long", SMALL | {"nvidia.com/container.main.gpus.devices": devices})
    assert container.environment["NVIDIA_VISIBLE_DEVICES"] == devices
    assert len(container.cdi_devices) == 60


def test_a_split_snapshot_counts_only_when_it_is_whole(daemon, runtime):
    first, last, _ = (runtime.create(name, SMALL) for name in ("first", "last", "gone"))
    runtime.accept()
    runtime.configure()
    bulky = [Container(f"plain-{n}", {"bulk": "x" * 250_000}) for n in range(16)]
    assert runtime.synchronize([first, *bulky], more=True)[2] == [True]
    assert admitted(daemon) == {"first", "last", "gone"}
    assert "nri: ok" not in daemon.get("/readyz")[1]
    assert runtime.synchronize([*bulky, last])[2] == []
    eventually(lambda: admitted(daemon) == {"first", "last"})
    assert "nri: ok" in daemon.get("/readyz")[1]


def test_garbage_ends_the_connection_and_not_the_daemon(daemon, runtime):
    kept = runtime.create("kept", SMALL)
    runtime.connection.sendall(b"\xff" * 64)
    assert runtime.connection.recv(1) == b""
    runtime.connect([kept])
    assert admitted(daemon) == {"kept"}


def test_validation_is_given_up_only_for_a_runtime_that_keeps_rejecting_it(daemon, runtime):
    def subscribes():
        runtime.accept()
        return runtime.configure()

    assert subscribes() & VALIDATE
    assert subscribes() & VALIDATE  # the first hang-up may have been a restart
    assert subscribes() == 0x8 | 0x20 | 0x200 | 0x400
    runtime.synchronize([])
    assert daemon.await_log("--required-plugin is off")

    assert subscribes() & VALIDATE  # it has been upgraded
    runtime.synchronize([])
    assert not runtime.call("ValidateContainerAdjustment", {})[1]


def test_a_second_daemon_on_the_socket_refuses_to_start(daemon, runtime, tmp_path):
    options = ["--standalone", "--simulate=1x16Gi", f"--nri-socket={runtime.socket}"]
    second = daemon.sublet("run", *options, f"--state-dir={tmp_path}", "--listen=127.0.0.1:0")
    assert second.returncode == 1
    assert "another sublet daemon is serving" in second.stderr


# The rest give containers a process, and a cgroup needs root.


@pytest.mark.root
def test_a_container_whose_reply_was_lost_is_stopped_and_keeps_no_request(daemon, runtime):
    lost = Container("lost", SMALL)
    runtime.call("CreateContainer", {1: lost.pod_message(), 2: lost.message()})
    kept = runtime.start(runtime.spawn(runtime.create("kept", SMALL)))
    del kept.mounts["/.sublet/ledger"]  # as if another release had admitted it
    runtime.spawn(lost).run_entrypoint()
    runtime.connect([lost, kept])
    assert lost.process.wait(30) == -signal.SIGTERM
    assert admitted(daemon) == {"kept"}
    assert kept.process.poll() is None


@pytest.mark.root
def test_an_uncapped_container_is_stopped_however_little_the_runtime_says(runtime):
    no_pid, late, plain = Container("no-pid", SMALL), Container("late", SMALL), Container("p", {})
    no_pid.tells_pid = False
    for container in (no_pid, plain):
        runtime.spawn(container).run_entrypoint()
    runtime.connect([no_pid, late, plain])
    runtime.spawn(late).run_entrypoint()  # with no event, as during a synchronization
    assert no_pid.process.wait(30) == late.process.wait(30) == -signal.SIGTERM
    assert plain.process.poll() is None


@pytest.mark.root
def test_a_refused_start_ends_the_container_where_the_runtime_only_logs_it(runtime):
    container = runtime.spawn(Container("cri-o", SMALL))
    with pytest.raises(CallError):
        runtime.announce("StartContainer", container)
    container.run_entrypoint()
    assert container.process.wait(30) == -signal.SIGKILL


@pytest.mark.root
def test_events_dropped_at_random_leak_no_request(daemon, runtime):
    dice, running = random.Random(4), []
    for number in range(14):
        name = f"pod-{number}"
        announced = dice.random() < 0.75
        container = runtime.create(name, SMALL) if announced else Container(name, SMALL)
        runtime.spawn(container).run_entrypoint()
        if announced and dice.random() < 0.5:
            runtime.announce("StartContainer", container)
        if number == 0 or dice.random() < 0.5:
            running.append(container)
            continue
        container.kill()
        if dice.random() < 0.3:
            runtime.announce(dice.choice(["StopContainer", "RemoveContainer"]), container)
    capped = {container.pod for container in running if container.mounts}
    assert set() < capped < admitted(daemon) and len(capped) < len(running)

    runtime.connect(running)
    eventually(lambda: admitted(daemon) == capped)
    eventually(lambda: {each.pod for each in running if each.process.poll() is None} == capped)
    for container in running:
        container.kill()
    eventually(lambda: not admitted(daemon))  # with no event at all


def test_a_container_replaces_its_predecessor_at_once(daemon, runtime):
    first, second = runtime.create("pod", SMALL), Container("pod", SMALL)
    runtime.call("CreateContainer", {1: first.pod_message(), 2: second.message()})
    runtime.announce("StopContainer", second)
    runtime.create("next", SMALL)
    assert admitted(daemon) == {"next"}
