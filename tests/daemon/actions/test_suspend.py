import signal
import time
from pathlib import Path

import pytest

from sublet.system.procfs import Handle
from sublet_simulator import faults
from support import MIB, OK, OUT_OF_MEMORY, eventually
from support.parking import UNIT, Scene, suspended_within_request, with_contents


@pytest.fixture
def checkpointed(scene):
    """What its guard can move is too little, so the driver's checkpoint takes the rest."""
    return lambda *options: scene("suspend", *options, allocate="mostly_arrays")


@pytest.mark.parametrize("allocate", ["plain", "mostly_arrays"])
def test_a_borrower_is_suspended_and_resumes_when_all_of_it_fits(scene, allocate):
    scene = scene("suspend", allocate=allocate)
    scene.claim()
    eventually(lambda: scene.parked() >= 10 * UNIT)
    keeps_context = bool(scene.daemon.tenants()["borrower"]["used_bytes"])
    assert keeps_context == (allocate == "plain")
    assert "suspended to the host" in scene.daemon.sublet("status").stdout
    assert "sublet_tenant_parked_bytes" in scene.daemon.get("/metrics")[1]
    scene.borrower.send(f"plain({UNIT})")
    scene.daemon.restart()
    assert not scene.borrower.has_answered(0.5)
    scene.owner.free_all()
    assert scene.borrower.receive() == OK
    assert scene.daemon.await_notices("Resumed")
    assert scene.borrower.wrong_stripes() == []


def test_a_client_of_mps_is_suspended_by_its_guard_alone(small_gpu):
    scene = Scene(small_gpu(), "suspend", "--mode=sm-sharing")
    scene.claim()
    assert scene.daemon.await_notices("Suspended")
    scene.comes_back()


def test_a_later_claim_takes_the_context_that_was_left(small_gpu):
    daemon = small_gpu()
    owner = daemon.tenant("owner", 14 * UNIT).holding(0)
    borrower = daemon.tenant("borrower", UNIT, 12 * UNIT, "--on-reclaim=suspend").holding(0)
    borrower.write_stripes(6 * UNIT, with_contents(borrower)[1])
    assert borrower.array(4 * UNIT) == OK
    for size, keeps_context in ((8 * UNIT, True), (5 * UNIT, False)):
        assert owner.plain(size) == OK
        eventually(lambda: len(daemon.notices("Suspended")) == 2 - keeps_context)  # noqa: B023
        assert bool(daemon.tenants()["borrower"]["used_bytes"]) == keeps_context
    owner.free_all()
    assert borrower.wrong_stripes() == []


def test_the_nodes_default_applies_to_a_tenant_that_does_not_say(scene):
    scene = scene(None, "--on-reclaim=suspend")
    scene.claim()
    scene.comes_back()


def test_others_are_held_off_while_a_restore_is_under_way(checkpointed):
    scene = checkpointed()
    thief = scene.daemon.tenant("thief", UNIT, 16 * UNIT).holding(0)
    scene.claim()
    eventually(scene.parked)
    faults.disturb_checkpoint(scene.daemon.simulator, "restore", seconds=0.5)
    scene.owner.free_all()
    eventually(scene.is_in_transit)
    assert thief.plain(10 * UNIT) == OUT_OF_MEMORY
    scene.comes_back()


def test_a_process_that_is_now_within_its_request_claims_its_way_back(small_gpu):
    daemon = small_gpu()
    _, main, kernel = suspended_within_request(daemon)
    other = daemon.tenant("other", UNIT, 16 * UNIT).holding(4 * UNIT)
    main.free_all()
    assert kernel.memory_info()["total"] == 12 * UNIT
    assert other.exits()


@pytest.mark.parametrize("gpu", [0, 1])
def test_a_victim_that_grows_before_it_is_locked_is_resumed_by_its_new_size(start_daemon, gpu):
    daemon = start_daemon("--return-delay=0.1", spec="2x2Gi")
    faults.disturb_checkpoint(daemon.simulator, "lock", seconds=3)  # a real one waits for kernels
    job = daemon.tenant("job", UNIT, 16 * UNIT, "--on-reclaim=suspend", "--gpu=1").holding(0)
    assert job.array(4 * UNIT) == OK
    job.holding(0, gpu)
    neighbour = daemon.tenant("neighbour", 10 * UNIT).holding(9 * UNIT)
    owner = daemon.tenant("owner", 4 * UNIT).holding(0)
    owner.send(f"plain({3 * UNIT + 64 * MIB})")
    eventually(lambda: daemon.tenants()["job"]["suspended_pids"])
    neighbour.free_all()  # which serves the claim before the lock
    assert (owner.receive(), job.plain(6 * UNIT)) == (OK, OK)
    [resumed] = daemon.await_notices("Resumed")
    assert "with its 1.2" in resumed["message"] and job.is_alive()  # GiB: all ten units


def test_it_does_not_wait_for_ever(scene):
    scene = scene("suspend", "--suspend-timeout=0.5")
    scene.claim()
    assert scene.borrower.exits()
    assert "ended while suspended: its GPU had no room" in scene.daemon.stderr_of("borrower")


def is_terminated_instead(scene, cause):
    scene.claim()
    assert scene.borrower.exits()
    assert scene.falls_back_for(cause)
    assert cause in " ".join(scene.daemon.sublet("explain").stdout.split())


@pytest.mark.parametrize(
    ("step", "fault", "cause"),
    [
        ("lock", {"hang": True}, "no answer within"),
        ("checkpoint", {"hang": True}, "no answer within"),
        ("checkpoint", {"error": 304}, "Checkpoint gave CUDA error 304"),
    ],
)
def test_a_checkpoint_that_fails_or_hangs_falls_to_termination(checkpointed, step, fault, cause):
    scene = checkpointed("--claim-timeout=4.6")
    faults.disturb_checkpoint(scene.daemon.simulator, step, **fault)
    is_terminated_instead(scene, cause)


def test_so_does_a_process_that_the_driver_does_not_support(checkpointed):
    scene = checkpointed()
    assert scene.borrower.managed(2 * MIB) == OK
    is_terminated_instead(scene, "does not support this process")


def test_so_does_a_client_of_mps(small_gpu):
    scene = Scene(small_gpu(), "suspend", "--mode=sm-sharing", allocate="mostly_arrays")
    is_terminated_instead(scene, "client of MPS")


@pytest.mark.parametrize(
    ("option", "cause"),
    [("--host-budget=1Gi", "--host-budget"), ("--claim-timeout=3", "raise --claim-timeout")],
)
def test_so_does_one_that_would_exceed_the_budget_or_the_deadline(checkpointed, option, cause):
    is_terminated_instead(checkpointed(option), cause)


@pytest.mark.root
def test_so_does_one_that_its_memory_cgroup_has_no_room_for(memory_cgroup, checkpointed):
    scene = checkpointed()
    (memory_cgroup / "cgroup.procs").write_text(str(scene.borrower.pid))
    is_terminated_instead(scene, "its memory limit leaves only")


def test_a_restore_that_fails_ends_the_process_and_says_so(checkpointed):
    scene = checkpointed()
    faults.disturb_checkpoint(scene.daemon.simulator, "restore", error=2)
    scene.claim()
    scene.owner.free_all()
    assert scene.borrower.exits()
    assert "could not be resumed" in scene.daemon.stderr_of("borrower")


def test_one_that_is_killed_while_it_resumes_is_not_said_to_have_been_lost(checkpointed):
    scene = checkpointed()
    scene.borrower.sibling()  # which keeps the tenant there
    scene.claim()
    eventually(scene.parked)
    faults.disturb_checkpoint(scene.daemon.simulator, "restore", seconds=0.5)
    scene.owner.free_all()
    eventually(scene.is_in_transit)
    time.sleep(0.3)  # into the slow step
    scene.borrower.kill()
    history = scene.daemon.state / "history"
    eventually(lambda: any("stays parked" in each.read_text() for each in history.rglob("*.json")))
    time.sleep(0.2)  # for what would follow from it
    assert not scene.daemon.notices("NotResumed")


def kill_daemon(daemon, with_helpers):
    """In a Pod its helpers die with it; under systemd they do not."""
    tasks = Path(f"/proc/{daemon.process.pid}/task")

    def children():
        return [pid for file in tasks.glob("*/children") for pid in file.read_text().split()]

    helpers = [Handle.open(int(pid)) for pid in eventually(children)]
    time.sleep(0.3)  # into the slow step
    daemon.stop(signal.SIGKILL)
    for helper in helpers if with_helpers else ():
        helper.send(signal.SIGKILL)
    daemon.start()


@pytest.mark.parametrize("with_helpers", [False, True])
@pytest.mark.parametrize("step", ["lock", "checkpoint", "restore", "unlock"])
def test_a_daemon_killed_at_any_step_finishes_or_undoes_it(checkpointed, step, with_helpers):
    scene = checkpointed()
    faults.disturb_checkpoint(scene.daemon.simulator, step, seconds=1)
    if step in ("lock", "checkpoint"):
        scene.owner.send(f"plain({8 * UNIT})")
        eventually(scene.is_in_transit)
        kill_daemon(scene.daemon, with_helpers)
        assert scene.owner.receive() == OK
    else:
        scene.claim()
        eventually(scene.parked)
        scene.owner.free_all()
        eventually(scene.is_in_transit)
        kill_daemon(scene.daemon, with_helpers)
    scene.comes_back()
