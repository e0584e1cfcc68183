"""Parked bytes count towards the limit, and do not use up the request."""

from sublet_simulator import faults
from support import OK, OUT_OF_MEMORY, eventually
from support.parking import UNIT, suspended_within_request


def test_the_sibling_of_a_suspended_process_claims_the_request_and_keeps_to_the_limit(small_gpu):
    daemon = small_gpu("--return-delay=3600")
    _, main, _ = suspended_within_request(daemon)
    other = daemon.tenant("other", UNIT, 16 * UNIT, "--on-reclaim=terminate").holding(4 * UNIT)
    assert main.plain(UNIT) == OK
    assert other.exits()
    assert main.plain(2 * UNIT) == OUT_OF_MEMORY


def test_spilled_memory_that_fits_the_request_claims_its_way_back(small_gpu):
    daemon = small_gpu("--return-delay=2")
    job = daemon.tenant("job", 6 * UNIT, 16 * UNIT, "--on-reclaim=spill", "--priority=-1")
    job.holding(4 * UNIT)  # the far end of the largest allocation is the coldest
    assert [job.plain(UNIT) for _ in range(10)] == [OK] * 10
    other = daemon.tenant("other", UNIT, 16 * UNIT, "--on-reclaim=terminate").holding(0)
    daemon.tenant("owner", 8 * UNIT).holding(7 * UNIT)
    assert job.evaluate("[releases.pop()() for _ in range(10)]") == [OK] * 10
    other.send("fill()")
    assert other.exits()
    eventually(lambda: daemon.tenants()["job"]["parked_bytes"] == 0)
    assert daemon.await_notices("Returned")


def test_a_tenant_that_leaves_while_it_claims_its_way_back_leaves_the_gpu_open(small_gpu):
    daemon = small_gpu("--claim-timeout=6")
    owner, main, kernel = suspended_within_request(daemon)
    other = daemon.tenant("other", UNIT, 16 * UNIT, "--on-reclaim=terminate").holding(4 * UNIT)
    faults.delay_exits(daemon.simulator, 1)
    main.free_all()
    assert other.exits()
    kernel.kill()
    main.kill()
    owner.free_all()
    assert daemon.tenant("late", UNIT, 16 * UNIT).holding(0).plain(2 * UNIT) == OK
