"""The sizes that the guard shows add up, agree, and move only with the tenant's own allocations."""

import pytest

from support import GIB, MIB, OK


def shown(worker):
    """What is free, once it has been seen that all three calls say the same."""
    cuda, (old, new) = worker.memory_info(), worker.nvml_memory_info()
    assert cuda["total"] == cuda["device_total"] == old["total"] == new["total"]
    assert old["free"] + old["used"] == new["free"] + new["used"] + new["reserved"] == old["total"]
    assert cuda["free"] == old["free"] == new["free"]
    return cuda["free"]


@pytest.mark.parametrize("limit", [6 * GIB, 12 * GIB + 1 * MIB, 16 * GIB])
def test_neighbours_that_come_and_go_change_nothing(simulated, limit):
    early = simulated.tenant("early", GIB, 16 * GIB).holding(8 * GIB)
    server = simulated.tenant("server", 6 * GIB, limit).holding(0)
    before = shown(server)
    early.kill()
    assert shown(server) == before
    late = simulated.tenant("late", GIB, 16 * GIB).holding(14 * GIB)
    assert shown(server) == before
    assert server.plain(3 * GIB) == OK and late.exits()
    assert shown(server) == before - 3 * GIB
    server.free_all()
    assert shown(server) == before


def test_all_that_is_shown_as_free_beside_a_neighbour_can_be_had(simulated):
    simulated.tenant("neighbour", 11 * GIB).holding(10 * GIB)
    worker = simulated.tenant("a", 4 * GIB, 12 * GIB).holding(4096)
    free = shown(worker)
    assert 5 * GIB < free < 6 * GIB
    assert worker.plain(free) == OK


def test_a_tenant_may_take_more_than_it_was_shown(simulated):
    neighbour = simulated.tenant("neighbour", 11 * GIB).holding(10 * GIB)
    worker = simulated.tenant("a", 4 * GIB, 12 * GIB).holding(0)
    assert shown(worker) < 6 * GIB
    neighbour.kill()
    assert worker.plain(10 * GIB) == OK
    assert shown(worker) == 0


def test_they_add_up_when_the_driver_has_taken_it_past_its_limit(simulated):
    worker = simulated.tenant("a", 2 * GIB).holding(0)
    worker.fill()
    assert worker.grow_stacks(100 * MIB) == OK
    assert simulated.tenants()["a"]["used_bytes"] > 2 * GIB
    assert shown(worker) == 0


def test_processes_agree_and_only_a_fresh_start_sees_new_room(simulated):
    neighbour = simulated.tenant("neighbour", 11 * GIB).holding(10 * GIB)
    shell = simulated.tenant("a", 4 * GIB, 12 * GIB)
    first = shell.sibling().holding(0)
    shown(first)
    neighbour.kill()
    second = shell.sibling().holding(0)
    assert shown(second) == shown(first) < 6 * GIB
    first.kill()
    second.kill()
    assert shown(shell.sibling().holding(0)) > 11 * GIB
