"""`sublet exec`, and the control socket behind it."""

import json
import signal
import socket
import subprocess
import sys

import pytest

from support import GIB, OK, OUT_OF_MEMORY, eventually
from support.daemon import SUBLET


def execute(daemon, *arguments, **options):
    return daemon.sublet("exec", "--request=1Gi", *arguments, **options)


def test_streams_and_exit_status_pass_through(simulated):
    result = execute(simulated, "--", "sh", "-c", "cat; echo trouble >&2; exit 7", input="text")
    assert (result.stdout, result.stderr, result.returncode) == ("text", "trouble\n", 7)


@pytest.mark.parametrize(("command", "status"), [("no-such-command", 127), ("/dev/null", 126)])
def test_a_command_that_cannot_run_gives_the_status_of_a_shell(simulated, command, status):
    result = execute(simulated, command)
    assert result.returncode == status and command in result.stderr
    assert simulated.tenants() == {}


def test_signals_reach_the_command(simulated):
    worker = simulated.tenant("a", GIB)
    simulated.commands[-1].terminate()
    assert simulated.commands[-1].wait() == -signal.SIGTERM and worker.exits()


def test_a_closed_pipe_ends_the_command_as_usual(simulated):
    tenant = simulated.execute("a", GIB, None, [], ["yes"], stdout=subprocess.PIPE)
    tenant.stdout.close()
    assert tenant.wait() == -signal.SIGPIPE


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--gpu=7", "unknown GPU '7'"),
        ("--gpu=MIG-1", "MIG device"),
        ("--limit=512Mi", "request above limit"),
        ("--sm-limit=50", "needs the sm-sharing mode"),
        ("--gpu=1 --gpu=0 --request=9Gi", "overcommitted: GPU 0"),
        ("--gpu=1 --gpu=0 --mode=sm-sharing", "mixed modes: GPU 0"),
    ],
)
def test_a_refusal_names_its_cause_and_admits_to_no_gpu(simulated, options, cause):
    simulated.tenant("a", 8 * GIB)
    result = execute(simulated, *options.split(), "echo", "ran")
    assert (result.returncode, result.stdout) == (1, "") and cause in result.stderr
    assert [list(simulated.tenants(gpu)) for gpu in (0, 1)] == [["a"], []]


def test_a_request_past_the_capacity_runs_with_a_warning(simulated):
    result = execute(simulated, "--request=16Gi", "true")
    assert result.returncode == 0 and "exceed its capacity" in result.stderr


def test_commands_of_different_modes_follow_each_other_at_once(simulated):
    for mode in ("time-slicing", "sm-sharing", "time-slicing"):
        worker = simulated.tenant(mode, 15 * GIB, None, f"--mode={mode}").holding(14 * GIB)
        worker.send("os._exit(0)")
        assert worker.exits()


def test_orphans_keep_the_tenancy_until_they_end_even_across_a_restart(daemon):
    parent = daemon.tenant("a", 4 * GIB)
    first, second = parent.sibling().holding(GIB), parent.sibling("setsid", "env", "-i")
    parent.kill()
    assert daemon.tenants()["a"]["pids"] == [first.pid]
    daemon.stop(signal.SIGKILL)
    first.kill()
    daemon.start()
    assert second.holding(3 * GIB).plain(GIB) == OUT_OF_MEMORY
    assert daemon.tenants()["a"]["pids"] == [second.pid]
    second.kill()
    eventually(lambda: daemon.gpu()["state"] == "idle")
    assert list((daemon.state / "tenants").iterdir()) == []


def inner(name):
    return [*SUBLET, "exec", f"--name={name}", "--request=4Gi", "--gpu=0", "--"]


def test_a_tenant_started_by_a_tenant_is_one_of_its_own(simulated):
    outer = simulated.tenant("outer", GIB).holding(0)
    child = outer.sibling(*inner("inner")).holding(3 * GIB)
    assert child.plain(GIB) == OUT_OF_MEMORY
    pids = {name: tenant["pids"] for name, tenant in simulated.tenants().items()}
    assert pids == {"outer": [outer.pid], "inner": [child.pid]}
    outer.kill()
    eventually(lambda: list(simulated.tenants()) == ["inner"])


def test_a_process_that_became_a_tenant_twice_belongs_to_the_last_after_a_restart(daemon):
    # A restart reads the tenants in any order, so one pair could pass by chance.
    names = ["a", "b", "c"]
    workers = [daemon.tenant(f"outer-{name}", GIB, prefix=inner(name)) for name in names]
    daemon.restart()
    for name, worker in zip(names, workers, strict=True):
        assert worker.holding(0).plain(GIB // 2) == OK
        assert daemon.tenants()[name]["pids"] == [worker.pid]


@pytest.mark.parametrize(
    "line", [b"{\n", b"[]\n", b'{"command": "exec"}\n', b"x" * 70_000 + b"\n"], ids=len
)
def test_the_control_socket_answers_a_malformed_request(simulated, line):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(simulated.state / "control"))
        connection.sendall(line)
        assert "malformed" in json.loads(connection.recv(4096))["error"]


ASK_AS_NOBODY = """
import os, socket, sys
connection = socket.socket(socket.AF_UNIX)
os.setuid(65534)
connection.connect(sys.argv[1])
try:
    connection.sendall(b'{"command": "drain", "gpu": "0"}\\n')
finally:
    print(connection.recv(4096))
"""


@pytest.mark.root
def test_the_control_socket_checks_its_peer_even_if_its_permissions_are_opened(daemon):
    path = daemon.state / "control"
    command = [sys.executable, "-c", ASK_AS_NOBODY, path]
    assert b"PermissionError" in subprocess.run(command, capture_output=True).stderr
    path.chmod(0o666)
    assert b"only root" in subprocess.run(command, capture_output=True).stdout
    assert daemon.gpu()["state"] == "idle"


@pytest.mark.root
def test_other_users_can_find_no_tenants_pages_not_even_those_made_ahead(daemon):
    daemon.tenant("a", GIB)
    eventually(lambda: len(list(daemon.state.rglob("terms"))) == 2)
    search = ["find", daemon.state, "-name", "terms", "-o", "-name", "control"]
    found = subprocess.run(search, user=65534, cwd="/", capture_output=True, text=True).stdout
    assert found.split() == [str(daemon.state / "control")]
