"""The sum stays right under odd sizes, large numbers, races and the loss of the daemon."""

import random
import signal
import subprocess
from pathlib import Path

import pytest

from support import GIB, MIB, OK, OUT_OF_MEMORY, eventually
from support.programs import DRIVER

CONTENTION = str(Path(__file__).with_name("programs") / "contention.py")


def test_a_gpu_that_the_tenant_has_no_share_of_is_refused(simulated):
    uuids = ",".join(gpu["uuid"] for gpu in simulated.status()["gpus"])
    everything = ["env", "NVIDIA_VISIBLE_DEVICES=all", f"CUDA_VISIBLE_DEVICES={uuids}"]
    worker = simulated.tenant("a", 4 * GIB, gpu=1, prefix=everything)
    assert worker.open_context(0) == OUT_OF_MEMORY
    assert worker.virtual(GIB) == OUT_OF_MEMORY
    assert "no share of the GPU" in simulated.stderr_of("a")
    assert worker.holding(3 * GIB, 1).plain(GIB) == OUT_OF_MEMORY


@pytest.mark.parametrize("kind", ["plain", "stream_ordered", "pool", "virtual", "graph"])
def test_each_gpu_has_its_own_cap_whatever_its_number(simulated, kind):
    worker = simulated.tenant("a", 4 * GIB, None, "--gpu=0", gpu=1)
    allocate = getattr(worker, kind)
    for ordinal, size in enumerate([3 * GIB, 2 * GIB]):
        worker.holding(0, ordinal)
        assert (allocate(size), allocate(2 * GIB)) == (OK, OUT_OF_MEMORY)
    assert [simulated.tenants(gpu)["a"]["used_bytes"] // GIB for gpu in (1, 0)] == [3, 2]


def test_absurd_sizes_are_refused_and_leave_no_trace(simulated):
    worker = simulated.tenant("a", 4 * GIB).holding(GIB)
    before = worker.memory_info()
    for size in (2**50 + 2 * MIB, 2**62, 2**63, 2**64 - 2 * MIB, 2**64 - 1):
        for kind in ("plain", "pitched", "managed", "array", "array_3d", "mipmapped", "virtual"):
            assert getattr(worker, kind)(size) == OUT_OF_MEMORY, (kind, size)
        assert worker.stream_ordered(size) == worker.pool(size) == OUT_OF_MEMORY
    invalid_value = 1
    assert worker.plain(0) == worker.evaluate("cuda.cuMemFree_v2(c_uint64(8))") == invalid_value
    assert worker.evaluate("cuda.cuMemAlloc_v2(None, c_size_t(MIB))") == invalid_value
    assert worker.memory_info() == before


def test_many_allocations_freed_in_any_order_leave_the_sum_right(daemon):
    worker = daemon.tenant("a", 4 * GIB).holding(0)
    worker.load(CONTENTION)
    daemon.stop()  # or NVML's figures would correct the sum
    context = worker.nvml_memory_info()[1]["used"]
    live = worker.allocate_and_free_some(100_000, 70_000)
    assert worker.nvml_memory_info()[1]["used"] == context + live
    worker.free_all()
    assert worker.nvml_memory_info()[1]["used"] == context


def test_racing_processes_never_exceed_the_limit_and_killed_ones_stall_nobody(simulated, tmp_path):
    parent, chance = simulated.tenant("a", 4 * GIB), random.Random(0)
    parent.load(CONTENTION)

    def racer():
        child = parent.forked()
        child.race(2 * GIB, str(tmp_path))
        return child

    racers = [racer() for _ in range(4)]
    for _ in range(25):
        racers.pop(chance.randrange(4)).kill()
        wins = sum(each.evaluate("wins") for each in racers)
        eventually(lambda before=wins: sum(each.evaluate("wins") for each in racers) > before)
        racers.append(racer())
    for each in racers:
        each.kill()
    assert not (tmp_path / "two-at-once").exists()
    assert parent.holding(0).plain(3840 * MIB) == OK


def test_many_processes_start_at_once(simulated, build):
    program = build("allocate", str(DRIVER))
    script = f"for i in $(seq 60); do {program} 2 & done; wait"
    tenant = simulated.execute(
        "a", 15 * GIB, None, [], ["sh", "-c", script], stdout=subprocess.PIPE
    )
    assert tenant.communicate()[0] == b"0 0\n" * 60


def test_without_the_daemon_caps_hold_and_a_claim_ends_at_its_deadline_on_record(start_daemon):
    daemon = start_daemon("--claim-timeout=0.5")
    owner = daemon.tenant("owner", 8 * GIB)
    borrower = daemon.tenant("borrower", GIB, 12 * GIB).holding(11 * GIB)
    daemon.stop(signal.SIGKILL)
    assert borrower.plain(GIB) == OUT_OF_MEMORY
    assert borrower.sibling().holding(0).plain(GIB) == OUT_OF_MEMORY
    assert owner.holding(GIB).plain(6 * GIB) == OUT_OF_MEMORY
    assert "did not free 6144Mi in time" in daemon.stderr_of("owner")
    borrower.free_all()
    assert owner.plain(6 * GIB) == OK

    owner.kill()
    [denial] = daemon.start().await_notices("ClaimDenied")
    assert denial["tenant"] == "owner" and "did not get 6Gi" in denial["message"]
    assert "did not get 6Gi" in daemon.sublet("explain", denial["trace_id"]).stdout
    assert len(daemon.restart().notices("ClaimDenied")) == 1


def test_the_use_of_eight_processes_is_the_drivers_sum_contexts_included(simulated):
    first = simulated.tenant("a", 8 * GIB)
    for worker in (first, *(first.forked() for _ in range(7))):
        worker.holding(256 * MIB)
    gpu = simulated.gpu()
    on_the_card = gpu["capacity_bytes"] - gpu["free_bytes"]
    assert on_the_card > 8 * 256 * MIB
    assert gpu["tenants"][0]["used_bytes"] == on_the_card
    assert first.nvml_memory_info()[1]["used"] == on_the_card


def test_two_servers_that_size_themselves_as_vllm_does_fit_on_half_a_gpu_each(simulated):
    """It takes nine tenths of the total, and gives up if less than that is free."""
    servers = [simulated.tenant(name, simulated.part(0.5)).holding(0) for name in ("a", "b")]
    for server in servers:
        info = server.memory_info()
        assert info["free"] >= 0.9 * info["total"]
        server.send(f"plain({info['total'] * 9 // 10})")
    assert [server.receive() for server in servers] == [OK, OK]
