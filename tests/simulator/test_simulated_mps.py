import os
import signal
import subprocess

import pytest

from sublet_simulator import uuid

SM_COUNT, MPS_ENABLED = 16, 133


@pytest.fixture
def client(node):
    node.start_mps()
    return node.program().open_context()


@pytest.fixture
def server(node, client):
    (pid,) = node.ask_mps("get_server_list")
    return int(pid)


def test_the_daemon_runs_once_and_clients_do_without_it(node):
    node.start_mps()
    assert node.mps("-d").returncode == 1
    assert (node.pipes / "nvidia-cuda-mps-control.pid").read_text().strip().isdecimal()
    node.ask_mps("quit")
    answer = node.mps(stdin="get_server_list")
    assert (answer.returncode, answer.stderr) == (1, "Cannot find MPS control daemon process\n")
    assert "Exit" in (node.logs / "control.log").read_text()
    assert node.program().open_context().cuDeviceGetAttribute(..., MPS_ENABLED, 0) == 0


def test_clients_hold_the_memory_and_the_server_does_the_work(node, client, server, fails):
    capped = node.program(CUDA_MPS_ACTIVE_THREAD_PERCENTAGE="50").open_context()
    assert [p.cuDeviceGetAttribute(..., SM_COUNT, 0) for p in (client, capped)] == [26, 13]
    assert client.mib_by_pid() == {client.pid: 102, capped.pid: 102, server: 13}
    assert client.mib_by_pid(kind="MPSCompute").keys() == {client.pid, capped.pid}
    assert client.mib_by_pid(gpu=1) == {}
    assert node.ask_mps(f"get_client_list {server}") == [str(client.pid), str(capped.pid)]
    assert node.ask_mps("ps")[6:10] == [str(client.pid), "0", str(server), uuid(0)[:17]]
    client.launch()
    assert client.busy_pids(0) == [server]
    with fails(801):
        client.cuCheckpointProcessLock(capped.pid, None)


def test_a_terminated_client_can_be_killed_safely(node, client, server, fails, eventually):
    victim = node.program().open_context()
    victim.launch()
    assert node.ask_mps(f"terminate_client {server} {victim.pid}") == ["0"]
    with fails(810):
        victim.cuCtxSynchronize()
    assert victim.pid in client.mib_by_pid()
    victim.kill()
    eventually(lambda: node.ask_mps(f"get_client_list {server}") == [str(client.pid)])
    client.cuCtxSynchronize()


def test_an_orderly_exit_is_no_fault_and_frees_the_gpu(node, client, server, eventually):
    watcher = node.program()
    client.launch()
    client.process.communicate()
    eventually(lambda: watcher.mib_by_pid() == {})
    assert "FAULT" not in (node.logs / "server.log").read_text()


def test_a_client_killed_at_work_faults_the_server(node, client, server, fails, eventually):
    victim, newcomer = node.program().open_context(), node.program()
    victim.launch()
    victim.fork_a_child()
    victim.kill()
    eventually(lambda: node.ask_mps(f"get_server_status {server}") == ["FAULT"])
    with fails(719):
        client.cuCtxSynchronize()
    with fails(807):
        newcomer.cuInit(0)
    client.kill()
    eventually(lambda: node.ask_mps(f"get_server_status {server}") == ["ACTIVE"])
    assert newcomer.open_context().cuDeviceGetAttribute(..., MPS_ENABLED, 0) == 1


def test_a_stopped_server_hangs_clients_and_a_dead_one_fails_them(node, client, server, fails):
    os.kill(server, signal.SIGSTOP)
    client.send("call('cuDevicePrimaryCtxRetain', ..., 1)[0]")
    assert client.is_blocked()
    os.kill(server, signal.SIGKILL)
    assert client.receive() == 806
    with fails(806):
        client.allocate(2)
    node.program().open_context()
    assert node.ask_mps("get_server_list") not in ([], [str(server)])


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
@pytest.mark.parametrize("options", [[], ["-multiuser-server"]])
def test_another_user_waits_unless_the_server_is_multiuser(node, options):
    node.start_mps(*options)
    first, other = node.program().open_context(), node.program()
    # The test's directories are closed to other users, so it keeps root's access to files.
    other.evaluate("os.setresuid(0, 1234, 0), ctypes.CDLL(None).setfsuid(0)")
    other.send("call('cuInit', 0)")
    if not options:
        assert other.is_blocked()
        first.kill()
    assert other.receive() == [0]
    assert other.cuDeviceGetAttribute(..., MPS_ENABLED, 0) == 1


def test_an_old_driver_answers_protocol_3_with_usage_and_success(node):
    answer = node.mps("-p", "3", "-d")
    assert (answer.returncode, answer.stdout[:6]) == (0, "Usage:")
    assert not node.pipes.exists()


def test_protocol_3_as_the_operator_starts_it(node, tmp_path, fails):
    node.install("1x16Gi@615")
    config = tmp_path / "mps.toml"
    config.write_text('[features.context-share]\ndefault_socket = "off"\n[servers.shared]\n')
    tool = node.directory / "bin/nvidia-cuda-mps-control"
    daemon = node.cleanup.enter_context(
        subprocess.Popen(
            [tool, "-p", "3", "-m", "-f", "-a", config], env=node.environment, stdin=subprocess.PIPE
        )
    )
    while (servers := node.mps("server", "list", "--format=csv,noheader")).returncode:
        assert daemon.poll() is None
    assert servers.stdout.split(",")[0:4:3] == ["shared", "Ready"]

    own = node.program().open_context()
    shared = node.program(CUDA_MPS_PIPE_DIRECTORY=str(node.pipes / "shared/default")).open_context()
    assert [p.cuDeviceGetAttribute(..., MPS_ENABLED, 0) for p in (own, shared)] == [0, 1]
    rows = node.mps("-p", "3", "client", "list", "--format=csv,noheader").stdout.splitlines()
    assert rows[1].split(",")[:4] == [str(shared.pid), "shared", uuid(0), "shared/default (0)"]
    assert node.mps("client", "terminate", str(own.pid)).returncode == 0
    with fails(810):
        own.allocate(2)

    daemon.stdin.close()
    assert daemon.wait() == 0
    assert not (node.pipes / "control").exists()
