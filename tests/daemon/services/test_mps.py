"""The supervision of MPS."""

import signal
from datetime import datetime

import pytest

import sublet_simulator
from sublet_simulator import faults, ledger
from support import GIB, MIB, OK, eventually

SHARING = "--mode=sm-sharing"
MPS_ENABLED = 133
MPS_CONNECTION_FAILED = 805


def client(daemon, name, request=2 * GIB, limit=None):
    worker = daemon.tenant(name, request, limit, SHARING).holding(0)
    assert worker.attribute(MPS_ENABLED)
    return worker


def computes(worker):
    return worker.launch() or worker.evaluate("cuda.cuCtxSynchronize()")


def running(daemon):
    """The PIDs of the control daemon and its server, once the daemon knows of both."""
    eventually(lambda: daemon.status()["mps"] == "running" and len(daemon.mps_processes()) == 2)
    return [process.pid for process in daemon.mps_processes()]


def test_mps_runs_from_the_first_tenant_that_needs_it_to_the_last(daemon):
    slicer = daemon.tenant("slicer", GIB, gpu=1).holding(0)
    assert daemon.mps_processes() == []
    first, last = client(daemon, "first"), client(daemon, "last")
    assert not slicer.sibling().holding(0).attribute(MPS_ENABLED)
    running(daemon)
    processes = daemon.mps_processes()
    first.kill()
    eventually(lambda: list(daemon.tenants()) == ["last"])
    assert computes(last) == OK
    last.kill()
    eventually(lambda: all(process.has_exited() for process in processes))
    assert daemon.status()["mps"] == "stopped"


def test_mps_is_adopted_after_the_daemon_is_killed(daemon):
    worker, before = client(daemon, "a"), running(daemon)
    daemon.stop(signal.SIGKILL)
    assert computes(worker) == OK
    daemon.start()
    assert computes(client(daemon, "newcomer")) == computes(worker) == OK
    assert running(daemon) == before


def test_without_the_tool_no_tenant_runs_outside_mps_and_retries_slow_down(start_daemon):
    daemon = start_daemon("--claim-timeout=0.2")
    tool = daemon.simulator / "bin/nvidia-cuda-mps-control"
    hidden = tool.rename(tool.with_name("hidden"))
    worker = daemon.tenant("a", 2 * GIB, None, SHARING)
    assert worker.open_context() == MPS_CONNECTION_FAILED
    assert "MPS cannot be reached" in daemon.stderr_of("a")
    assert daemon.gpu()["draining_for"] == ["MPS fault"]
    assert "cannot start" in daemon.get("/readyz")[1]
    assert_backs_off(daemon)
    hidden.rename(tool)
    eventually(lambda: daemon.gpu()["state"] == "sm-sharing")
    assert worker.sibling().holding(0).attribute(MPS_ENABLED)


def test_restarts_slow_down_too_if_mps_starts_and_does_not_work(start_daemon):
    daemon = start_daemon("--mps-timeout=0.4")
    (daemon.simulator / "bin/nvidia-cuda-mps-control").write_text(
        '#!/bin/sh\n[ "$1" = -f ] && : > "$CUDA_MPS_PIPE_DIRECTORY/control" && exec cat\n'
    )
    daemon.tenant("a", 2 * GIB, None, SHARING)
    assert_backs_off(daemon)


def assert_backs_off(daemon):
    """Only a lower bound, which a slow machine cannot break."""

    def faults():
        notices = [each for each in daemon.notices("MpsFault") if each.get("tenant")]
        return [datetime.fromisoformat(each["time"]).timestamp() for each in notices]

    eventually(lambda: len(faults()) >= 4)
    assert faults()[3] - faults()[2] > 0.9


def test_what_a_tenant_leaves_in_the_pipe_folder_does_not_stop_mps(daemon):
    (daemon.state / "mps/pipes/control/control").mkdir(parents=True)
    assert computes(client(daemon, "a")) == OK


@pytest.mark.parametrize("change", ["CUDA_MPS_PIPE_DIRECTORY=/nowhere", "-i"])
def test_a_tenant_that_changes_its_environment_stays_in_mps(simulated, change):
    assert client(simulated, "a").sibling("env", change).holding(0).attribute(MPS_ENABLED)


def test_reclaims_of_a_busy_client_leave_its_neighbour_computing(simulated):
    owner = client(simulated, "owner", 8 * GIB)
    parent, before = simulated.tenant("borrower", GIB, 16 * GIB, SHARING), running(simulated)
    for _ in range(100):
        victim = parent.forked().holding(12 * GIB)
        assert victim.launch() == OK
        assert owner.plain(7 * GIB) == OK
        assert victim.exits() and computes(owner) == OK
        owner.free_all()
    assert running(simulated) == before


def test_a_bare_kill_of_a_busy_client_is_found_and_mps_restarted(start_daemon):
    daemon = start_daemon("--mps-timeout=2")
    neighbour, busy, before = client(daemon, "neighbour"), client(daemon, "busy"), running(daemon)
    assert busy.launch() == OK
    busy.kill()
    eventually(lambda: computes(neighbour) != OK)
    daemon.await_notices("MpsRecovered")
    assert "FAULT" in daemon.notices("MpsFault")[0]["message"]
    assert not set(running(daemon)) & set(before)
    assert client(daemon, "newcomer").plain(64 * MIB) == OK


def test_sm_sharing_can_be_turned_off(start_daemon):
    daemon = start_daemon("--no-sm-sharing")
    result = daemon.sublet("exec", "--request=1Gi", SHARING, "true")
    assert result.returncode == 1 and "--no-sm-sharing" in result.stderr
    assert daemon.status()["mps"] == "stopped"


def test_driver_535_is_refused_sm_sharing_and_stays_ready(start_daemon, tmp_path):
    sublet_simulator.install(simulator := tmp_path / "simulator", "2x16Gi")
    faults.unload_driver(simulator)
    daemon = start_daemon(environment={"SUBLET_STATE_DIR": str(tmp_path)}, ready=False)
    ledger.attach(simulator).driver = 535
    faults.clear(simulator)
    eventually(lambda: daemon.get("/readyz")[0] == 200)
    refused = daemon.sublet("exec", "--request=1Gi", SHARING, "true")
    assert refused.returncode == 1 and "the MPS of driver 535" in refused.stderr
    assert daemon.sublet("exec", "--request=1Gi", "true").returncode == 0
    assert daemon.get("/readyz")[0] == 200
