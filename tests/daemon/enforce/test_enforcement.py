"""Reclaim and the watchdog, when the driver is slow or the daemon dies."""

import signal

import pytest

from sublet_simulator import faults
from support import GIB, MIB, OK, OUT_OF_MEMORY, eventually
from support.programs import WITHOUT_GUARD


@pytest.fixture
def node(simulated):
    yield simulated
    faults.clear(simulated.simulator)


def borrowers(daemon, *sizes):
    """In the order that they lose memory."""
    return [
        daemon.tenant(f"borrower-{rank}", GIB, 16 * GIB, f"--priority={rank}").holding(size * GIB)
        for rank, size in enumerate(sizes)
    ]


def test_a_slow_exit_costs_no_second_victim(node):
    owner, (victim, spared) = node.tenant("owner", 8 * GIB).holding(0), borrowers(node, 7, 7)
    faults.delay_exits(node.simulator, 1)
    assert owner.plain(7 * GIB) == OK
    assert victim.exits() and spared.is_alive()


def test_a_borrower_that_has_left_by_itself_is_waited_for(node):
    owner, (spared, leaver) = node.tenant("owner", 8 * GIB).holding(0), borrowers(node, 7, 7)
    faults.delay_exits(node.simulator, 0.5)
    leaver.kill()
    assert owner.plain(7 * GIB) == OK
    assert spared.is_alive()


def test_memory_that_an_outsider_takes_during_the_wait_costs_one_more_victim(node):
    owner, outsider = node.tenant("owner", 8 * GIB).holding(0), node.outsider().holding(0)
    first, second, spared = borrowers(node, 4, 4, 4)
    faults.delay_exits(node.simulator, 2)
    owner.send(f"plain({7 * GIB})")
    assert first.exits() and second.is_alive()
    assert outsider.plain(3 * GIB) == OK
    assert owner.receive() == OK
    assert second.exits() and spared.is_alive() and outsider.is_alive()


def test_several_claims_at_once_are_all_served_by_no_more_victims_than_needed(node):
    owners = [node.tenant(f"owner-{index}", 3584 << 20).holding(0) for index in range(3)]
    first, second, spared = borrowers(node, 5, 5, 5)
    faults.delay_exits(node.simulator, 0.2)
    for owner in owners:
        owner.send(f"plain({3 * GIB})")
    assert [owner.receive() for owner in owners] == [OK] * 3
    assert first.exits() and second.exits() and spared.is_alive()


def test_a_claim_outlives_the_daemon_and_costs_no_second_victim(daemon):
    owner = daemon.tenant("owner", 10 * GIB).holding(0)
    victim, spared = borrowers(daemon, 7, 7)
    faults.delay_exits(daemon.simulator, 3)
    owner.send(f"plain({7 * GIB})")
    assert victim.exits()
    daemon.restart(signal.SIGKILL)
    assert owner.receive() == OK
    assert spared.is_alive()


def test_a_claim_made_while_the_daemon_is_away_is_served_on_its_return(daemon):
    owner, (victim,) = daemon.tenant("owner", 8 * GIB).holding(0), borrowers(daemon, 14)
    daemon.stop(signal.SIGKILL)
    owner.send(f"plain({7 * GIB})")
    daemon.start()
    assert owner.receive() == OK
    assert victim.exits()


def test_nobody_is_harmed_while_nvml_hangs(start_daemon):
    daemon = start_daemon("--claim-timeout=1.5")
    owner, (victim,) = daemon.tenant("owner", 8 * GIB).holding(0), borrowers(daemon, 14)
    faults.hang_nvml(daemon.simulator)
    assert owner.plain(7 * GIB) == OUT_OF_MEMORY
    assert victim.is_alive() and daemon.get("/healthz")[0] == 200
    faults.clear(daemon.simulator)
    eventually(lambda: daemon.get("/readyz")[0] == 200)
    assert owner.plain(7 * GIB) == OK


def test_a_process_with_no_guard_counts_and_is_ended_over_the_limit(node):
    honest = node.tenant("a", 4 * GIB).holding(2 * GIB)
    unguarded = honest.sibling(*WITHOUT_GUARD).holding(GIB)
    assert unguarded.memory_info()["total"] > 4 * GIB
    eventually(lambda: honest.memory_info()["free"] < GIB)
    assert honest.plain(GIB) == OUT_OF_MEMORY
    unguarded.send(f"plain({GIB})")
    assert unguarded.exits() and honest.is_alive()


RETAIN_IN_THREADS = """
results = [cuda.cuInit(0)]
retain = lambda: results.append(cuda.cuDevicePrimaryCtxRetain(byref(c_void_p()), 0))
threads = [threading.Thread(target=retain) for _ in range(8)]
[each.start() for each in threads], [each.join() for each in threads]
"""


def test_threads_that_share_one_context_claim_it_once(node):
    small = [node.tenant(f"b{n}", 128 * MIB, GIB).holding(200 * MIB) for n in range(3)]
    newcomer = node.tenant("newcomer", 2 * GIB)
    node.outsider().holding(0).fill()
    faults.delay_exits(node.simulator, 0.15)
    assert newcomer.evaluate(f"exec({RETAIN_IN_THREADS!r}, globals()) or results") == [OK] * 9
    assert sum(each.is_alive() for each in small) == 2


def test_an_allocation_that_fits_does_not_wait_for_a_daemon_that_is_away(daemon):
    owner, (borrower,) = daemon.tenant("owner", 8 * GIB).holding(0), borrowers(daemon, 12)
    size = daemon.gpu()["free_bytes"] - 100 * MIB
    daemon.stop(signal.SIGKILL)
    assert owner.plain(size) == OK and borrower.is_alive()


def test_a_borrower_waits_for_memory_that_is_on_its_way_and_for_no_other(node):
    leaver, borrower = borrowers(node, 10, 2)
    faults.delay_exits(node.simulator, 600)
    leaver.kill()
    eventually(lambda: node.gpu()["borrowed_bytes"] < 2 * GIB)
    assert borrower.plain(15 * GIB) == OUT_OF_MEMORY
    borrower.send(f"plain({8 * GIB})")
    assert not borrower.has_answered(0.3)
    faults.clear(node.simulator)
    assert borrower.receive() == OK
