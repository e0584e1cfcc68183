"""Taking turns changes when a program's work runs, and nothing else."""

from pathlib import Path

import pytest

from sublet_simulator import ADD_SLOWLY
from support import GIB, MIB, OK, eventually
from support.programs import DRIVER, ROOT
from support.turns import busy, contender, ready, settle_at

PROGRAMS = (
    ROOT / "tests/scenarios/programs/contents.py",
    Path(__file__).parent / "programs/latched.py",
)


def writer(daemon, *options, limit=None):
    worker = daemon.tenant("writer", GIB, limit, *options).holding(0)
    for program in PROGRAMS:
        worker.load(str(program))
    worker.write_stripes(32 * MIB, ADD_SLOWLY.read_text())
    return worker


@pytest.mark.parametrize("limit", [None, 2 * GIB], ids=["cannot borrow", "may spill"])
def test_a_graph_gives_the_same_result_as_turns_begin_and_end_and_when_it_is_changed(either, limit):
    worker = writer(either, "--on-reclaim=spill", limit=limit)
    worker.instantiate_adding(3)
    worker.replay(2)
    [rival] = busy(contender(either, "rival", "--compute-request=50"))
    eventually(lambda: worker.replay(5) or either.tenants()["writer"]["compute_held_seconds"])
    worker.have_first_kernel_add(7)
    worker.replay(3)
    assert worker.wrong_stripes() == []
    worker.instantiate_adding(2)
    worker.replay(4)
    either.switchboard.workers.remove(rival)
    rival.close()
    eventually(lambda: worker.replay(1) or not either.gpu()["compute_guaranteed"])
    worker.replay(2)
    assert worker.wrong_stripes() == []


def test_the_guard_has_threads_only_while_there_is_work_in_turns(simulated):
    worker = writer(simulated)
    worker.add_one(1)
    assert worker.wrong_stripes() == [] and eventually(lambda: worker.threads() == 1)
    simulated.tenant("rival", GIB, None, "--compute-request=10")
    worker.add_one(1)
    assert worker.threads() >= 3
    eventually(lambda: worker.threads() == 1)
    worker.add_one(1)
    assert worker.wrong_stripes() == []


def test_a_limit_holds_again_after_the_context_is_reset(simulated):
    [worker] = busy(contender(simulated, "capped", "--compute-limit=30"))
    eventually(lambda: simulated.tenants()["capped"]["compute_held_seconds"])
    worker.rest()
    assert worker.evaluate("cuda.cuDevicePrimaryCtxReset_v2(0)") == OK
    settle_at(busy(ready(worker)), [30])


def test_a_child_that_is_forked_during_a_turn_keeps_no_beacon_lit(simulated):
    [parent] = busy(contender(simulated, "parent", "--compute-request=50"))
    maps = "open('/proc/self/maps').read().count('sublet-beacon')"
    eventually(lambda: parent.evaluate(maps) == 2)
    assert parent.forked().evaluate(maps) == 0


def test_those_threads_keep_no_program_alive(simulated, build):
    program = build("last_thread", str(DRIVER), by="gcc")
    options = ["--on-reclaim=spill", "--compute-limit=50"]
    assert simulated.execute("a", 256 * MIB, 2 * GIB, options, [program]).wait(30) == 0
