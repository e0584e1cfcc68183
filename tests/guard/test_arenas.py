"""The guard's stand-in for a pool keeps the promises of stream-ordered allocation."""

from pathlib import Path

import pytest

from support import GIB, MIB, OK, eventually
from support.parking import with_contents

LIMIT = 2 * GIB


@pytest.fixture
def worker(simulated):
    worker, ptx = with_contents(simulated.tenant("a", GIB, LIMIT, "--on-reclaim=spill").holding(0))
    worker.load(str(Path(__file__).with_name("programs") / "streams.py"))
    worker.write_stripes(0, ptx)
    return worker


def test_memory_under_queued_work_goes_at_once_only_to_the_same_stream(worker):
    busy = worker.take(64 * MIB, 0)
    assert worker.evaluate(f"launch_on({busy}, {64 * MIB}, 4000, streams[0])") == OK
    worker.give(busy, 0)
    assert worker.take(64 * MIB, 1) != busy
    assert worker.take(64 * MIB, 0) == busy


def test_at_the_limit_another_stream_waits_for_that_work_and_gets_the_memory(worker):
    size = 1280 * MIB
    busy = worker.take(size, 0)
    assert worker.evaluate(f"launch_on({busy}, {size}, 500, streams[0])") == OK
    worker.give(busy, 0)
    assert worker.take(size, 1)  # the limit has no room for both
    assert worker.evaluate("cuda.cuStreamQuery(streams[0])") == OK


def test_a_small_allocation_does_not_keep_the_rest_of_a_large_one_from_a_larger(worker):
    worker.give(worker.take(GIB, 0), 0)
    worker.take(MIB, 0)
    assert worker.take(1600 * MIB, 0)


def test_random_use_by_threads_never_overlaps_and_all_of_it_goes_back(worker):
    free = worker.memory_info()["free"]
    assert worker.churn_streams(4, 1500) == []
    eventually(lambda: worker.memory_info()["free"] == free)


def test_the_pool_reports_and_keeps_what_the_arena_holds(worker):
    worker.set_threshold(96 * MIB)
    address = worker.take(200 * MIB, 0)
    assert worker.pool_figures() == {"reserved": 224 * MIB, "used": 200 * MIB}
    worker.give(address, 0)
    eventually(lambda: worker.pool_figures() == {"reserved": 96 * MIB, "used": 0})
    assert worker.evaluate("cuda.cuMemPoolTrimTo(default_pool(), c_size_t())") == OK
    assert worker.pool_figures()["reserved"] == 0
