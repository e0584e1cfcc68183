"""That no write is lost is shown in tests/scenarios/test_contents.py."""

import signal
from pathlib import Path

from support import MIB, OK, OUT_OF_MEMORY, eventually
from support.parking import UNIT


def test_only_what_the_claim_needs_moves_and_the_borrower_runs_on(scene):
    scene = scene("spill")
    scene.claim()
    assert 2 * UNIT < scene.parked() <= 3 * UNIT
    assert scene.borrower.launch() == OK
    assert "spilled to the host" in scene.daemon.sublet("status").stdout
    [notice] = eventually(lambda: scene.daemon.notices("Spilled"))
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


def test_host_memory_is_made_ready_while_a_request_is_at_risk(scene):
    scene = scene("spill")

    def spare():
        return scene.daemon.status()["host_memory"]["used_bytes"]

    eventually(lambda: spare() >= 4 * UNIT)
    scene.owner.kill()
    eventually(lambda: spare() == 0)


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
    assert eventually(lambda: scene.daemon.notices("Suspended"))
    assert cause in scene.why_it_fell_back()
    scene.comes_back()


def test_a_process_that_cannot_be_made_quiet_is_suspended(scene):
    scene = scene("spill")
    assert scene.borrower.begin_capture() == OK
    scene.claim()
    assert eventually(lambda: scene.daemon.notices("Suspended"))
    assert "could not be made quiet" in scene.why_it_fell_back()


def test_so_is_one_whose_memory_the_application_maps_itself(scene):
    is_suspended_instead(scene("spill", allocate="virtual"), "only 0Mi of its memory can move")


def test_so_is_one_with_several_contexts(scene):
    scene = scene("spill")
    assert scene.borrower.evaluate("cuda.cuCtxCreate_v2(byref(c_void_p()), 0, 0)") == OK
    is_suspended_instead(scene, "several contexts")


def test_so_is_one_that_does_not_answer(scene):
    scene = scene("spill", "--host-budget=1300Mi")
    eventually(lambda: scene.daemon.status()["host_memory"]["used_bytes"] >= 4 * UNIT)  # it listens
    scene.borrower.kill(signal.SIGSTOP)
    threads = list(Path(f"/proc/{scene.borrower.pid}/task").glob("*/status"))
    eventually(lambda: all("(stopped)" in status.read_text() for status in threads))
    scene.claim()
    assert "did not answer" in scene.why_it_fell_back()
    scene.borrower.kill()


def test_with_no_host_memory_for_either_it_is_terminated(scene):
    scene = scene("spill", "--host-budget=100Mi")
    scene.claim()
    assert scene.borrower.exits()
    reasons = scene.why_it_fell_back()
    assert "could not spill" in reasons and "could not suspend" in reasons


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


def test_other_tenants_get_no_thread_and_no_chunks(scene):
    scene = scene("spill")
    assert scene.owner.plain(4 * MIB) == OK
    threads = "len(os.listdir('/proc/self/task'))"
    assert (scene.owner.evaluate(threads), scene.borrower.evaluate(threads)) == (1, 2)
