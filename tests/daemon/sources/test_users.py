"""Two unprivileged users and one root daemon, as docs/shared-machine.md has it."""

import json
import signal
import sys
from contextlib import closing

import pytest

from sublet.api.control import USER_CONNECTIONS
from support import GIB, OK, OUT_OF_MEMORY, eventually
from support.daemon import Daemon, free_port
from support.machine import FIRST, ROOT, SECOND, Machine

pytestmark = pytest.mark.root


@pytest.fixture(scope="module")
def shared_machine():
    machine = Machine("--user-request=20Gi", "--user-compute-request=50", "--on-reclaim=spill")
    try:
        yield machine.start()
    finally:
        machine.close()


@pytest.fixture
def machine(shared_machine):
    yield shared_machine
    shared_machine.clear()


def test_two_users_share_a_gpu_and_both_can_see_what_happened(machine):
    terms = "--gpu=0", "--request=2Gi", "--limit=16Gi", "--priority=-3"
    borrower = machine.user_tenant(FIRST, "notebook", *terms).holding(12 * GIB)
    owner = machine.user_tenant(SECOND, "training", "--gpu=0", "--request=9Gi").holding(0)
    assert (borrower.evaluate("os.getuid()"), owner.evaluate("os.getuid()")) == (FIRST, SECOND)
    assert (owner.plain(8 * GIB), owner.plain(GIB)) == (OK, OUT_OF_MEMORY)
    assert borrower.is_alive() and machine.tenants()["notebook"]["parked_bytes"] > 0

    status = machine.run(SECOND, "sublet", "status").stdout
    assert f"notebook (user{FIRST})" in status and "training\n" in status
    story = eventually(lambda: machine.stderr_of("notebook")).split("sublet explain ")[1].strip()
    told = machine.run(FIRST, "sublet", "explain", story[:8]).stdout
    assert "training asked for 8Gi" in told and "of notebook to host memory" in told
    assert "training got 8Gi" in machine.run(SECOND, "sublet", "explain").stdout
    assert machine.run(FIRST, "sublet", "doctor").returncode == 0


def test_a_user_is_told_of_their_own_refusal_and_not_of_anothers(machine):
    assert machine.run(FIRST, "sublet", "exec", "--request=17Gi", "true").returncode == 1
    machine.await_log("17Gi")
    story = machine.notices("Refused")[-1]["trace_id"]
    eventually(lambda: "overcommitted" in machine.run(FIRST, "sublet", "explain", story).stdout)
    assert "nothing on record" in machine.run(SECOND, "sublet", "explain", story).stderr


@pytest.mark.parametrize("command", ["drain 0", "pause", "report", "exec --priority=1"])
def test_a_user_cannot_operate_the_node_or_outrank_others(machine, command):
    words = command.split() + ["--request=1Gi", "true"] * ("exec" in command)
    result = machine.run(FIRST, "sublet", *words)
    assert result.returncode == 1 and "only root" in result.stderr
    assert machine.gpu()["state"] == "idle" and not machine.status()["paused"]


def test_a_user_cannot_reach_the_files_of_anothers_tenant(machine):
    worker = machine.user_tenant(FIRST, "a", "--request=1Gi")
    secrets = [worker.evaluate(f"os.environ[{n!r}]") for n in ("LD_PRELOAD", "SUBLET_TENANT_KEY")]
    folder = secrets[0].split()[0].split("/")[-2]
    seen = machine.run(SECOND, "sh", "-c", "find /var/lib/sublet; sublet status --json").stdout
    seen += machine.get("/page/node")[1]
    assert '"a"' in seen and folder not in seen and secrets[1] not in seen


def test_the_administrator_bounds_each_user_and_root_has_no_bound(machine):
    def run(user, *options):
        return machine.run(user, "sublet", "exec", *options, "true")

    first = machine.user_tenant(FIRST, "a", "--request=12Gi", "--compute-request=30")
    machine.restart()
    assert "would come to 21Gi" in run(FIRST, "--request=9Gi").stderr
    assert "would come to 60%" in run(FIRST, "--request=1Gi", "--compute-request=30").stderr
    assert run(SECOND, "--request=9Gi").returncode == 0
    assert run(ROOT, "--request=1Gi", "--compute-request=90", "--priority=5").returncode == 0
    waiting = machine.exec_worker(FIRST, "b", "--request=9Gi", "--wait")
    eventually(lambda: "waiting: over your allowance" in machine.stderr_of("b"))
    first.kill()
    assert machine.worker_of(waiting, "b").is_alive()


def test_commands_wait_in_order_across_a_restart_and_say_what_for(machine):
    def line():
        return [each["name"] for each in machine.status()["waiting"]]

    holder = machine.user_tenant(FIRST, "holder", "--gpu=0", "--request=12Gi")
    waiters = {}
    for user, name, size in ((SECOND, "large", 14), (FIRST, "quitter", 1), (FIRST, "small", 3)):
        waiters[name] = machine.exec_worker(user, name, "--gpu=0", f"--request={size}Gi", "--wait")
        eventually(lambda name=name: machine.stderr_of(name))
    assert "of which 12Gi is already guaranteed" in machine.stderr_of("large")
    assert "2 ahead in the line" in machine.stderr_of("small")
    assert "Waiting for room" in machine.run(FIRST, "sublet", "status").stdout
    passing = machine.run(FIRST, "sublet", "exec", "--gpu=0", "--request=1Gi", "true")
    assert "add --wait" in passing.stderr

    waiters["quitter"].send_signal(signal.SIGINT)
    eventually(lambda: line() == ["large", "small"])
    waiters["large"].send_signal(signal.SIGSTOP)  # so that it rejoins last
    machine.stop(signal.SIGKILL)
    machine.start(ready=False)
    eventually(line)
    waiters["large"].send_signal(signal.SIGCONT)
    eventually(lambda: line() == ["large", "small"])

    holder.kill()
    large = machine.worker_of(waiters["large"], "large")
    assert list(machine.tenants()) == ["large"] and line() == ["small"]
    large.kill()
    assert machine.worker_of(waiters["small"], "small").holding(2 * GIB)


HOLD_CONNECTIONS = """
import socket, sys
held = [socket.socket(socket.AF_UNIX) for _ in range(int(sys.argv[1]))]
for each in held:
    each.connect("/var/lib/sublet/users")
print(held[-1].recv(999).decode().strip(), file=sys.stderr, flush=True)
held[0].recv(1)
"""


def test_one_users_idle_connections_keep_nobody_else_out(machine):
    machine.launch(FIRST, "many", sys.executable, "-c", HOLD_CONNECTIONS, f"{USER_CONNECTIONS + 1}")
    refusal = eventually(lambda: machine.stderr_of("many").endswith("\n"))
    assert refusal and "commands under way" in json.loads(machine.stderr_of("many"))["error"]
    assert machine.run(SECOND, "sublet", "exec", "--request=1Gi", "true").returncode == 0


def test_a_users_own_daemon_comes_before_the_machines(machine):
    def gpus(user):
        return len(json.loads(machine.run(user, "sublet", "status", "--json").stdout)["gpus"])

    options = "--standalone", "--simulate=3x1Gi", "--listen=127.0.0.1:0"
    own = machine.launch(FIRST, "own", "sublet", "run", *options)
    eventually(lambda: gpus(FIRST) == 3)
    assert gpus(SECOND) == 2
    machine.home(FIRST).chmod(0o755)
    theirs = f"--state-dir={machine.home(FIRST)}/.local/state/sublet"
    assert "only root" in machine.run(SECOND, "sublet", "status", theirs).stderr
    own.kill()
    own.wait()
    assert gpus(FIRST) == 2


def test_a_node_of_a_cluster_serves_no_users(tmp_path):
    cluster = {"name": "c", "cluster": {"server": f"http://127.0.0.1:{free_port()}"}}
    context = {"name": "c", "context": {"cluster": "c", "user": "u"}}
    config = {"clusters": [cluster], "contexts": [context], "current-context": "c"}
    (tmp_path / "config").write_text(json.dumps(config | {"users": [{"name": "u", "user": {}}]}))
    options = f"--kubeconfig={tmp_path}/config", f"--nri-socket={tmp_path}/nri", "--simulate=1x1Gi"
    with closing(Daemon(*options)) as daemon:
        eventually(daemon.start(ready=False).status)
        sockets = [path for path in daemon.state.iterdir() if path.is_socket()]
        assert [path.stat().st_mode & 0o777 for path in sockets] == [0o600]
