"""That no write is lost is shown in tests/scenarios/test_contents.py."""

import signal
import time
from pathlib import Path

import pytest

from support import MIB, OK, OUT_OF_MEMORY, eventually
from support.parking import UNIT, Scene, with_contents


def test_by_default_only_what_the_claim_needs_moves_and_the_borrower_runs_on(start_daemon):
    scene = Scene(start_daemon("--return-delay=0.1", spec="1x2Gi", on_reclaim=None), None)
    scene.claim()
    assert 2 * UNIT < scene.parked() <= 3 * UNIT
    assert scene.borrower.launch() == OK
    assert "spilled to the host" in scene.daemon.sublet("status").stdout
    [notice] = scene.daemon.await_notices("Spilled")
    eventually(lambda: notice["trace_id"] in scene.daemon.stderr_of("borrower"))
    scene.comes_back()


def test_spilled_bytes_count_towards_the_limit_until_they_are_freed(scene):
    scene = scene("spill", "--return-delay=3600")
    scene.claim()
    scene.owner.free_all()
    assert scene.borrower.plain(2 * UNIT) == OUT_OF_MEMORY
    scene.borrower.free_all()
    assert scene.parked() == 0
    assert scene.borrower.plain(11 * UNIT) == OK


@pytest.mark.parametrize(
    ("taken", "result"), [(4 * UNIT + 64 * MIB, OUT_OF_MEMORY), (8 * UNIT, OK)]
)
def test_another_borrower_gets_again_what_it_had_freed_only_after_a_reclaim(scene, taken, result):
    scene = scene("spill", "--return-delay=3600")
    other = scene.daemon.tenant("other", UNIT // 4, 4 * UNIT, "--on-reclaim=spill")
    other.holding(2 * UNIT).free_all()
    assert scene.owner.plain(taken) == OK
    assert other.plain(2 * UNIT) == result


def test_a_spill_waits_for_a_graph_capture_to_end(scene):
    scene = scene("spill")
    assert scene.borrower.begin_capture() == OK
    scene.owner.send(f"plain({8 * UNIT})")
    assert not scene.owner.has_answered(0.3)
    assert scene.borrower.end_capture() == OK
    assert scene.owner.receive() == OK
    assert not scene.why_it_fell_back()


def is_suspended_instead(scene, cause):
    scene.claim()
    assert scene.daemon.await_notices("Suspended")
    assert cause in scene.why_it_fell_back()
    scene.comes_back()


def test_a_process_that_cannot_be_made_quiet_is_suspended(scene):
    scene = scene("spill")
    assert scene.borrower.begin_capture() == OK
    scene.claim()
    assert scene.daemon.await_notices("Suspended")
    assert "could not be made quiet" in scene.why_it_fell_back()


def test_so_is_one_with_too_little_that_can_move(scene):
    is_suspended_instead(scene("spill", allocate="mostly_arrays"), "only 128Mi of its memory can")


def test_so_is_one_that_a_network_card_may_be_writing_to(scene, tmp_path):
    scene = scene("spill")
    scene.borrower.evaluate(f"os.open('{tmp_path}/uverbs0', os.O_CREAT)")
    is_suspended_instead(scene, "may be reaching its memory directly")


def test_memory_that_is_given_to_a_device_stays_and_the_rest_moves(scene):
    scene = scene("spill")
    ways = {
        "cuda.cuMemGetHandleForAddressRange(byref(c_int()), latest, c_size_t(MIB), 1, NOTHING)",
        "cuda.cuPointerSetAttribute(byref(c_int(1)), 6, latest)",
    }
    scene.borrower.keep_adding(1)  # so that the others are the coldest
    given = [scene.borrower.evaluate(f"plain(64 * MIB) or {way} or latest.value") for way in ways]
    scene.claim()
    assert scene.borrower.stop_adding() == []
    assert [scene.borrower.on_host(address, 64 * MIB) for address in given] == [0, 0]
    assert min(given) > 1000 and not scene.why_it_fell_back()


def test_work_in_another_context_is_waited_for(scene):
    scene = scene("spill")
    other = "cuda.cuCtxCreate_v2(byref(c_void_p()), 0, 0) or cuda.cuStreamCreate(byref(stream), 1)"
    assert scene.borrower.evaluate(other) == OK
    scene.borrower.add_one(1000)
    scene.claim()
    assert not scene.why_it_fell_back()
    scene.comes_back()


def test_a_tenant_of_two_gpus_spills_from_the_claimed_one_and_its_peer_still_reaches_it(
    start_daemon,
):
    daemon = start_daemon("--return-delay=0.1", spec="2x2Gi")
    job = daemon.tenant("job", UNIT, 12 * UNIT, "--on-reclaim=spill", "--gpu=0", gpu=1)
    job.holding(0, ordinal=1).write_stripes(10 * UNIT, with_contents(job)[1])
    job.evaluate("bool(home := c_void_p(context.value))")
    assert job.holding(4 * UNIT).evaluate("cuda.cuCtxEnablePeerAccess(home, 0)") == OK
    job.keep_adding(20)
    assert daemon.tenant("owner", 10 * UNIT).holding(0).plain(8 * UNIT) == OK
    assert [bool(daemon.tenants(gpu)["job"]["parked_bytes"]) for gpu in (0, 1)] == [True, False]
    assert job.stop_adding() == job.wrong_stripes() == []
    assert not daemon.notices("FellBack")


def test_a_client_of_mps_spills(small_gpu):
    scene = Scene(small_gpu(), "spill", "--mode=sm-sharing")
    scene.claim()
    assert not scene.why_it_fell_back()
    scene.comes_back()


def test_freeing_does_not_wait_for_work_while_a_graph_is_being_captured(scene):
    scene = scene("spill")
    free = scene.daemon.gpu()["free_bytes"]
    assert scene.borrower.begin_capture() == OK
    scene.borrower.free_all()
    time.sleep(0.6)
    assert scene.daemon.gpu()["free_bytes"] <= free
    assert scene.borrower.end_capture() == OK
    eventually(lambda: scene.daemon.gpu()["free_bytes"] > 15 * UNIT)


@pytest.mark.root
def test_a_small_memory_limit_is_no_hindrance_and_is_not_charged(memory_cgroup, scene):
    scene = scene("spill")
    (memory_cgroup / "memory.limit_in_bytes").write_text("200M")
    (memory_cgroup / "cgroup.procs").write_text(str(scene.borrower.pid))
    scene.claim()
    assert scene.parked() > 2 * UNIT and not scene.why_it_fell_back()
    scene.comes_back()
    assert int((memory_cgroup / "memory.max_usage_in_bytes").read_text()) < UNIT


def test_so_is_one_that_does_not_answer(scene):
    scene = scene("spill", "--claim-timeout=20")
    time.sleep(0.5)  # it listens by then
    scene.borrower.kill(signal.SIGSTOP)
    threads = list(Path(f"/proc/{scene.borrower.pid}/task").glob("*/status"))
    eventually(lambda: all("(stopped)" in status.read_text() for status in threads))
    scene.claim()
    assert scene.falls_back_for("did not answer")
    scene.borrower.kill()


def test_with_no_host_memory_for_either_it_is_terminated(scene):
    scene = scene("spill", "--host-budget=100Mi")
    scene.claim()
    assert scene.borrower.exits()
    assert scene.falls_back_for("could not spill") and scene.falls_back_for("could not suspend")


def test_a_daemon_killed_in_mid_spill_serves_the_claim_and_returns_the_memory(scene):
    scene = scene("spill")
    assert scene.borrower.begin_capture() == OK  # keeps the order open
    scene.owner.send(f"plain({8 * UNIT})")
    assert not scene.owner.has_answered(0.3)
    scene.daemon.stop(signal.SIGKILL)
    scene.daemon.start()
    assert scene.borrower.end_capture() == OK
    assert scene.owner.receive() == OK
    assert not scene.why_it_fell_back()
    scene.daemon.restart()
    scene.comes_back()


def test_destroying_the_context_gives_back_what_could_move(scene):
    scene = scene("spill")
    assert scene.borrower.evaluate("cuda.cuDevicePrimaryCtxRelease_v2(0)") == OK
    assert scene.daemon.gpu()["free_bytes"] > 15 * UNIT
    scene.borrower.holding(11 * UNIT)


def test_a_tenant_that_cannot_borrow_gets_no_thread_and_no_chunks(scene):
    scene = scene("spill", "--on-reclaim=spill")
    assert scene.owner.plain(4 * MIB) == OK
    threads = "len(os.listdir('/proc/self/task'))"
    assert (scene.owner.evaluate(threads), scene.borrower.evaluate(threads)) == (1, 2)
