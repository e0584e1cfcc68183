"""The guard survives what programs do to their process."""

import signal
import time
from pathlib import Path

import pytest

from sublet_simulator import faults
from support import GIB, MIB, OK, OUT_OF_MEMORY, eventually
from support.daemon import Daemon
from support.parking import UNIT, Scene
from support.programs import DRIVER

HABITS = str(Path(__file__).with_name("programs") / "habits.py")


def with_habits(worker):
    worker.load(HABITS)
    return worker


@pytest.fixture
def data(tmp_path):
    """A file of the program's, which the guard must leave alone."""
    (tmp_path / "data").write_text("data")
    yield str(tmp_path / "data")
    assert (tmp_path / "data").read_text() == "data"


@pytest.fixture(params=["usual", "too long for a socket address"])
def node(request, tmp_path):
    state = {"SUBLET_STATE_DIR": str(tmp_path / ("x" * 100))} if request.param != "usual" else {}
    daemon = Daemon("--standalone", "--simulate=1x16Gi", "--claim-timeout=5", environment=state)
    try:
        yield daemon.start()
    finally:
        daemon.close()


@pytest.mark.parametrize("forks", [False, True])
@pytest.mark.parametrize("reuses", [False, True])
def test_one_that_asks_nvml_and_then_closes_everything_is_capped(simulated, data, forks, reuses):
    worker = with_habits(simulated.tenant("a", 4 * GIB))
    worker.nvml_memory_info()
    worker = worker.forked() if forks else worker
    assert worker.reuse_descriptors(data) if reuses else worker.close_descriptors()
    assert worker.holding(GIB).plain(3 * GIB) == OUT_OF_MEMORY
    assert worker.sibling().holding(0).plain(3 * GIB) == OUT_OF_MEMORY


@pytest.mark.parametrize("daemon_is", ["there", "away", "back"])
def test_one_that_closes_everything_keeps_its_place_in_the_count(daemon, daemon_is):
    first = with_habits(daemon.tenant("a", 4 * GIB)).holding(GIB)
    second = first.sibling().holding(0)
    if daemon_is != "there":
        daemon.stop(signal.SIGKILL)
    assert first.managed(GIB) == OK  # which NVML would not make up for
    assert first.close_descriptors()
    if daemon_is == "back":
        daemon.start()
    assert second.plain(2 * GIB) == OUT_OF_MEMORY
    assert second.sibling().holding(0).plain(2 * GIB) == OUT_OF_MEMORY
    assert second.plain(1536 * MIB) == OK, "it is counted once"
    first.kill()
    assert second.plain(2 * GIB) == OK


def test_a_forked_child_does_not_keep_its_dead_parents_place(daemon):
    parent = daemon.tenant("a", 4 * GIB).holding(3 * GIB)
    other, _ = parent.sibling().holding(0), parent.forked()
    daemon.stop()
    parent.kill()
    assert other.plain(3 * GIB) == OK


@pytest.mark.parametrize("reuses", [False, True])
def test_a_borrower_that_closes_everything_still_spills(start_daemon, data, reuses):
    scene = Scene(start_daemon("--return-delay=0.1", spec="1x2Gi"), "spill")
    borrower = with_habits(scene.borrower)
    taken = []
    for _ in range(3):
        eventually(lambda: len(borrower.guards_descriptors()) == 2)
        time.sleep(0.3)  # for staging to be ready, so that the order outruns the guard's next look
        taken += borrower.reuse_descriptors(data) if reuses else []
        assert taken or borrower.close_descriptors()
        scene.claim()
        assert 2 * UNIT < scene.parked() < 4 * UNIT and not scene.why_it_fell_back()
        scene.comes_back()
    assert all(borrower.evaluate(f"os.pread({number}, 9, 0) == b'data'") for number in taken)


def test_an_owner_with_no_descriptor_left_claims_again_and_again(node):
    owner = with_habits(node.tenant("owner", 8 * GIB)).holding(0)
    for name in ("first", "second"):
        victim = node.tenant(name, GIB, 16 * GIB).holding(14 * GIB)
        owner.use_up_descriptors()
        assert owner.plain(4 * GIB) == OK and victim.exits()
        owner.free_all()


def test_one_that_has_closed_the_guards_reserve_too_hears_the_cause(start_daemon):
    daemon = start_daemon("--claim-timeout=0.5")
    owner = with_habits(daemon.tenant("owner", 8 * GIB)).holding(0)
    daemon.tenant("victim", GIB, 16 * GIB).holding(14 * GIB)
    owner.close_descriptors()
    owner.use_up_descriptors()
    assert owner.plain(4 * GIB) == OUT_OF_MEMORY
    assert "too many open files" in daemon.stderr_of("owner")


def test_the_guard_neither_takes_descriptor_2_nor_complains_to_a_file_that_did(simulated, data):
    worker = simulated.tenant("tiny", 32 * MIB)
    worker.evaluate("os.close(2)")
    worker.evaluate("os.close(0)")
    assert worker.evaluate(f"[os.open({data!r}, os.O_RDWR) for _ in 'ab']") == [0, 2]
    assert worker.open_context() == OUT_OF_MEMORY
    with_habits(worker).close_descriptors()
    worker.evaluate("os.close(2)")
    assert worker.open_context() == OUT_OF_MEMORY
    assert worker.evaluate("os.dup(1)") == 2


@pytest.mark.parametrize("is_orphan", [False, True])
def test_threads_claim_after_the_main_thread_has_ended(node, is_orphan):
    victim = node.tenant("victim", GIB, 16 * GIB).holding(14 * GIB)
    first = node.tenant("owner", 8 * GIB)
    owner = first.sibling("setsid", "--fork") if is_orphan else first
    with_habits(owner).send("go_on_without_main_thread()")
    assert node.switchboard.accept().holding(0).plain(4 * GIB) == OK
    assert victim.exits()


def test_the_guards_thread_keeps_no_program_alive(simulated, build):
    program = build("last_thread", str(DRIVER), by="gcc")
    tenant = simulated.execute("a", 256 * MIB, 2 * GIB, ["--on-reclaim=spill"], [program])
    assert tenant.wait(30) == 0


@pytest.mark.parametrize("answer", ["retry", "refusal"])
def test_an_owner_that_was_stopped_past_its_deadline_claims_anew(start_daemon, answer):
    daemon = start_daemon("--claim-timeout=4")
    victim = daemon.tenant("victim", GIB, 16 * GIB, "--priority=-1").holding(12 * GIB)
    other = daemon.tenant("other", 256 * MIB, 16 * GIB).holding(GIB)
    owner = daemon.tenant("owner", 8 * GIB).holding(0)
    faults.delay_exits(daemon.simulator, 600)
    owner.send(f"plain({6 * GIB})")
    assert victim.exits()
    owner.kill(signal.SIGSTOP)
    if answer == "retry":
        faults.clear(daemon.simulator)
    time.sleep(4.2)  # the deadline passes
    if answer == "refusal":
        daemon.await_notices("ClaimDenied")
        faults.clear(daemon.simulator)
    eventually(lambda: other.plain(12 * GIB) == OK)
    owner.kill(signal.SIGCONT)
    assert owner.receive() == OK and other.exits()
