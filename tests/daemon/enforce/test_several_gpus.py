"""What happens on one GPU is planned with the others, and holds none of them up."""

import signal
import time

from sublet_simulator import faults
from support import OK
from support.parking import UNIT, suspended_within_request


def claim_on_both_gpus_at_once(daemon, owners):
    daemon.process.send_signal(signal.SIGSTOP)
    for owner in owners:
        owner.send(f"plain({8 * UNIT})")
    time.sleep(0.2)
    daemon.process.send_signal(signal.SIGCONT)
    assert [owner.receive() for owner in owners] == [OK, OK]


def owners_of_both(daemon):
    first = daemon.tenant("owner", 10 * UNIT, None, "--gpu=1").holding(0, 0)
    return first, first.sibling().holding(0, 1)


def test_a_victim_on_two_claimed_gpus_is_suspended_once(start_daemon):
    daemon = start_daemon("--return-delay=0.1", spec="2x2Gi")
    owners = owners_of_both(daemon)
    victim = daemon.tenant("victim", UNIT, 12 * UNIT, "--gpu=1", "--on-reclaim=suspend")
    victim.holding(8 * UNIT, 0).holding(8 * UNIT, 1)
    claim_on_both_gpus_at_once(daemon, owners)
    for owner in owners:
        owner.free_all()
    assert victim.plain(UNIT) == OK
    assert len(daemon.await_notices("Suspended")) == 1 and not daemon.notices("FellBack")


def test_a_victim_that_frees_both_gpus_is_the_only_one(start_daemon):
    daemon = start_daemon("--on-reclaim=terminate", spec="2x2Gi")
    owners = owners_of_both(daemon)
    wide = daemon.tenant("wide", UNIT, 12 * UNIT, "--gpu=1").holding(10 * UNIT, 0)
    wide.holding(5 * UNIT, 1)
    narrow = daemon.tenant("narrow", UNIT, 12 * UNIT, gpu=1).holding(6 * UNIT)
    faults.delay_exits(daemon.simulator, 1)  # so the second claim comes before its memory does
    owners[0].send(f"plain({8 * UNIT})")
    assert wide.exits()
    assert owners[1].plain(8 * UNIT) == OK and owners[0].receive() == OK
    assert narrow.is_alive()


def test_a_resume_that_is_denied_keeps_nobody_suspended_on_another_gpu(start_daemon):
    daemon = start_daemon("--return-delay=0.1", spec="2x2Gi")
    _, main, _ = suspended_within_request(daemon)
    daemon.outsider().holding(4 * UNIT)
    main.free_all()
    daemon.await_notices("ClaimDenied")
    owner = daemon.tenant("owner-1", 10 * UNIT, gpu=1).holding(0)
    other = daemon.tenant("b", UNIT, 12 * UNIT, "--on-reclaim=suspend", gpu=1).holding(10 * UNIT)
    assert owner.plain(8 * UNIT) == OK
    owner.free_all()
    assert other.plain(UNIT) == OK
    assert daemon.tenants()["a"]["suspended_pids"]
