"""A gate never stays shut, and nobody gets more than its request by what it does or writes."""

import signal
from pathlib import Path

import pytest

from support import GIB, OK, eventually
from support.programs import WITHOUT_GUARD
from support.turns import busy, contender, percents, ready, settle_at

URGENT = "--compute-request=40", "--urgent"
MISCHIEF = str(Path(__file__).with_name("mischief.py"))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["dies", "is stopped"])
def test_an_urgent_tenant_that_falls_silent_holds_nobody(simulated, number):
    urgent = contender(simulated, "urgent", "--compute-request=100", "--urgent")
    other = contender(simulated, "other")
    busy(urgent, other)
    eventually(lambda: simulated.tenants()["other"]["compute_held_percent"] > 80)
    urgent.kill(number)
    settle_at([other], [100])
    urgent.kill()


def test_an_urgent_tenant_that_never_rests_gets_only_its_request(simulated):
    urgent = contender(simulated, "urgent", *URGENT)
    other = contender(simulated, "other", "--compute-request=60")
    urgent.serve_requests(3)
    settle_at(busy(urgent, other), [40, 60])


def test_nor_does_a_kernel_that_never_ends_hold_the_others_beyond_that(simulated):
    urgent = contender(simulated, "urgent", *URGENT, work=(3_600_000, 1))
    assert urgent.batch() is False
    [other] = busy(contender(simulated, "other"))
    eventually(lambda: percents(other)[0] > 25)  # half of the time that is left, or more
    urgent.kill()


def test_requests_that_take_the_whole_gpu_leave_the_others_a_moment_each_second(simulated):
    whole = contender(simulated, "whole", "--compute-request=100")
    other = contender(simulated, "other", work=(1, 1))
    settle_at(busy(whole, other), [100, 0])
    done = other.evaluate("len(finished)")
    eventually(lambda: other.evaluate("len(finished)") > done + 1)
    assert simulated.tenants()["other"]["compute_held_percent"] > 50


def test_turns_and_limits_go_on_with_no_daemon_and_under_the_next(daemon):
    tenants = [contender(daemon, f"t{n}", f"--compute-request={n}") for n in (75, 25)]
    capped = contender(daemon, "capped", "--compute-limit=20", gpu=1)
    busy(*tenants, capped)
    eventually(lambda: daemon.tenants()["t25"]["compute_held_percent"] > 50)
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        settle_at([*tenants, capped], [75, 25, 20])
    finally:
        daemon.stop(signal.SIGKILL)
    tenants[0].kill()
    settle_at([tenants[1], capped], [100, 20])
    daemon.start()
    settle_at([*busy(contender(daemon, "late", "--compute-request=75")), tenants[1]], [75, 25])


def test_a_tenant_that_scribbles_on_all_that_it_can_takes_nobodys_request(simulated):
    honest = contender(simulated, "honest", "--compute-request=60")
    other, vandal = contender(simulated, "other"), contender(simulated, "vandal", *URGENT)
    busy(honest, other, vandal)
    vandal.load(MISCHIEF)
    eventually(lambda: vandal.evaluate("len(beacons('r--s'))") == 2)
    vandal.rest()
    assert vandal.ways_to_write_a_beacon() == []
    eventually(lambda: not simulated.tenants()["vandal"]["compute_used_percent"])
    vandal.light_beacon_for_ever()
    settle_at([honest, other], [60, 0])
    vandal.keep_scribbling()  # by which it can give its own turn away
    honest.rest()
    settle_at([other], [80], tolerance=23)
    settle_at(busy(honest), [80], tolerance=23)
    vandal.kill()


def test_the_processes_of_a_tenant_share_its_limit(simulated):
    first = contender(simulated, "pair", "--compute-limit=40")
    settle_at(busy(first, ready(first.sibling())), [20, 20])


def test_turns_hold_for_a_borrower_that_is_spilled_and_do_not_hold_up_the_spill(daemon):
    options = "--compute-limit=1", "--on-reclaim=spill"
    borrower = contender(daemon, "borrower", *options, work=(1, 200), limit=15 * GIB)
    assert borrower.plain(12 * GIB) == OK
    assert borrower.batch() is False  # which would take 22 s at its limit
    owner = contender(daemon, "owner", "--compute-request=50")
    assert daemon.tenant("large", 8 * GIB).holding(0).plain(6 * GIB) == OK
    assert daemon.tenants()["borrower"]["parked_bytes"] and not daemon.notices("FellBack")
    borrower.prepare_batch(1, 1)
    settle_at(busy(borrower, owner), [1, 99])
    borrower.kill()


def test_a_process_that_no_guard_holds_is_reported_once(simulated):
    before = len(simulated.notices("NotHeld"))
    owner = contender(simulated, "owner", "--compute-request=50")
    bare, outsider = owner.sibling(*WITHOUT_GUARD).holding(0), simulated.outsider().holding(0)
    eventually(lambda: len(simulated.notices("NotHeld")) == before + 2)
    notices = {
        each.get("tenant"): each["message"] for each in simulated.notices("NotHeld")[before:]
    }
    assert f"process {bare.pid} " in notices["owner"] and "it has no guard" in notices["owner"]
    assert f"process {outsider.pid} " in notices[None] and "no tenant" in notices[None]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--compute-request=41"], "60% of the time of GPU 0 is already guaranteed"),
        (["--urgent"], "urgent needs a compute request"),
        (["--compute-request=20", "--compute-limit=10"], "20 is more than 10"),
    ],
)
def test_terms_that_cannot_be_kept_are_refused(simulated, options, cause):
    simulated.tenant("first", GIB, None, "--compute-request=60")
    refused = simulated.sublet("exec", "--request=1Gi", "--gpu=0", *options, "true")
    assert refused.returncode == 1 and cause in refused.stderr
