"""A tenant never keeps more than its limit. These run on the simulated and on a real driver."""

import pytest

from support import GIB, MIB, OK, OUT_OF_MEMORY, eventually

KINDS = [
    *("plain", "pitched", "managed", "array", "array_3d", "mipmapped"),
    *("stream_ordered", "per_thread", "pool", "virtual", "graph"),
]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_allocation_is_capped_and_given_back(either, kind):
    worker = either.tenant("a", 4 * GIB).holding(0)
    allocate = getattr(worker, kind)
    assert allocate(2 * GIB) == OK
    assert allocate(2 * GIB) == OUT_OF_MEMORY  # the context counts too
    assert worker.plain(2 * GIB) == OUT_OF_MEMORY
    assert allocate(GIB) == OK
    assert either.tenants()["a"]["used_bytes"] <= 4 * GIB
    worker.free_all()
    assert worker.plain(3 * GIB) == OK


@pytest.mark.parametrize("version", [1, 2])
def test_functions_from_cugetprocaddress_are_capped(either, version):
    worker = either.tenant("a", 4 * GIB).holding(0)
    assert worker.by_proc_address(4 * GIB, version) == OUT_OF_MEMORY
    assert worker.by_proc_address(2 * GIB, version) == OK


def test_the_gpu_seems_as_large_as_the_limit(either):
    worker = either.tenant("a", 2 * GIB, 6 * GIB).holding(GIB)
    used = either.tenants()["a"]["used_bytes"]
    info = worker.memory_info()
    assert info["total"] == info["device_total"] == 6 * GIB
    assert info["free"] == pytest.approx(6 * GIB - used, abs=2 * MIB)
    expected = {"total": 6 * GIB, "free": info["free"], "used": used}
    rest = 6 * GIB - info["free"] - used  # less than a page
    old, new = expected | {"used": used + rest}, expected | {"reserved": rest}
    assert worker.nvml_memory_info() == [old, new]
    assert worker.plain(info["free"]) == OK
    assert worker.plain(4 * MIB) == OUT_OF_MEMORY


def test_four_workers_are_held_to_one_sum_that_agrees_with_nvml(either):
    first = either.tenant("a", 8 * GIB)
    workers = [worker.holding(0) for worker in (first, *(first.sibling() for _ in range(3)))]
    for worker in workers:
        worker.send(f"in_threads(2, {64 * MIB})")
    assert sum(worker.receive() for worker in workers) > 0
    tenant = either.tenants()["a"]
    assert sorted(tenant["pids"]) == sorted(worker.pid for worker in workers)
    assert 8 * GIB - 64 * MIB < tenant["used_bytes"] <= 8 * GIB
    assert first.nvml_memory_info()[1]["used"] == tenant["used_bytes"]


def test_a_killed_process_gives_its_charge_back(either):
    first = either.tenant("a", 6 * GIB).holding(0)
    second = first.sibling().holding(4 * GIB)
    assert first.plain(4 * GIB) == OUT_OF_MEMORY
    second.kill()
    assert first.plain(4 * GIB) == OK


def test_a_forked_child_shares_the_cap_and_owns_none_of_its_parents_memory(either):
    parent = either.tenant("a", 6 * GIB)
    child = parent.forked().holding(3 * GIB)
    parent.holding(GIB)
    assert parent.plain(2 * GIB) == OUT_OF_MEMORY
    late_child = parent.forked()
    child.kill()
    late_child.kill()
    assert parent.plain(2 * GIB) == OK
    assert parent.plain(3 * GIB) == OUT_OF_MEMORY


def test_destroying_a_context_gives_back_all_that_it_held(either):
    worker = either.tenant("a", 4 * GIB).holding(3 * GIB)
    assert worker.evaluate("cuda.cuDevicePrimaryCtxRelease_v2(0)") == OK
    worker.holding(3 * GIB)
    assert worker.plain(GIB) == OUT_OF_MEMORY


def test_a_context_that_exceeds_the_limit_is_refused(either):
    worker = either.tenant("tiny", 32 * MIB)
    assert worker.open_context() == OUT_OF_MEMORY
    assert "no room for a CUDA context" in either.stderr_of("tiny")


def test_what_the_guard_cannot_see_is_reconciled_from_nvml(either):
    worker = either.tenant("a", 4 * GIB).holding(0)
    before = worker.memory_info()["free"]
    assert worker.grow_stacks(2 * GIB) == OK
    eventually(lambda: worker.memory_info()["free"] < before - 1.5 * GIB)
    assert worker.plain(2560 * MIB) == OUT_OF_MEMORY
    assert worker.plain(GIB) == OK


def test_it_is_reconciled_for_a_process_that_never_stops_allocating(either):
    worker = either.tenant("a", 4 * GIB).holding(0)
    before = worker.memory_info()["free"]
    worker.churn(4096, 0)
    assert worker.grow_stacks(2 * GIB) == OK
    eventually(lambda: worker.memory_info()["free"] < before - 1.5 * GIB)
    assert worker.plain(2560 * MIB) == OUT_OF_MEMORY


def test_a_pool_reuses_its_idle_memory_at_the_limit(either):
    worker = either.tenant("a", 4 * GIB).holding(0)
    assert worker.stream_ordered(3 * GIB) == OK
    assert worker.evaluate("cuda.cuMemFreeAsync(latest, stream)") == OK
    assert worker.stream_ordered(3 * GIB) == OK
    assert worker.stream_ordered(GIB) == OUT_OF_MEMORY


def test_an_empty_environment_lifts_no_cap(either):
    worker = either.tenant("a", 4 * GIB, prefix=["env", "-i"]).holding(2 * GIB)
    assert worker.plain(2 * GIB) == OUT_OF_MEMORY
    assert worker.sibling("env", "-i").holding(0).plain(2 * GIB) == OUT_OF_MEMORY


def test_the_watchdog_ends_only_the_process_that_got_past_the_guard(either):
    honest = either.tenant("a", 6 * GIB).holding(3 * GIB)
    cheat = honest.sibling().holding(0)
    cheat.send(f"past_the_guard({2560 * MIB + GIB})")
    assert cheat.exits()
    assert honest.is_alive()
    assert "ended for going over the limit" in either.stderr_of("a")


def test_a_tenant_full_to_its_limit_survives_what_the_driver_adds(either):
    worker = either.tenant("a", 2 * GIB).holding(0)
    worker.fill()
    assert worker.grow_stacks(100 * MIB) == OK
    assert either.tenants()["a"]["used_bytes"] > 2 * GIB
    assert either.tenants()["a"]["borrowed_bytes"] == 0
    assert worker.is_alive()
