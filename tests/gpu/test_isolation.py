"""What one tenant's end does to its neighbour's results, on a real GPU."""

import signal
from pathlib import Path

import pytest

from support import GIB, OK, eventually

pytestmark = pytest.mark.gpu

KERNELS = str(Path(__file__).with_name("programs") / "kernels.py")
SM_SHARING = "--mode=sm-sharing"
SM_COUNT, MPS_ENABLED, ILLEGAL_ADDRESS = 16, 133, 700


def computing(worker, size=0):
    worker.holding(size).load(KERNELS)
    worker.keep_computing()
    goes_on_right(worker)
    return worker


def goes_on_right(worker):
    before = worker.evaluate("verdicts.get('right', 0)")
    eventually(
        lambda: worker.evaluate(f"sum(verdicts.values()) > {before} + 1 or len(verdicts) > 1")
    )
    assert list(worker.evaluate("verdicts")) == ["right"]


def test_an_illegal_access_leaves_a_time_slicing_neighbour_right(real):
    neighbour = computing(real.tenant("neighbour", 2 * GIB))
    culprit = real.tenant("culprit", 2 * GIB).holding(0)
    culprit.load(KERNELS)
    assert culprit.access_illegally() == ILLEGAL_ADDRESS
    culprit.kill()
    goes_on_right(neighbour)


def test_an_sm_limit_holds_even_under_an_empty_environment(real):
    whole = real.tenant("whole", 2 * GIB, None, SM_SHARING).holding(0)
    quarter = real.tenant(
        "quarter", 2 * GIB, None, SM_SHARING, "--sm-limit=25", prefix=["env", "-i"]
    )
    quarter.holding(0)
    assert whole.attribute(MPS_ENABLED) and quarter.attribute(MPS_ENABLED)
    assert quarter.attribute(SM_COUNT) == pytest.approx(whole.attribute(SM_COUNT) / 4, abs=2)


def test_sm_sharing_tenants_compute_on_while_the_daemon_is_killed_and_restarted(real):
    tenants = [computing(real.tenant(name, 2 * GIB, None, SM_SHARING)) for name in ("a", "b")]
    eventually(lambda: len(real.mps_processes()) == 2)
    mps = [process.identity for process in real.mps_processes()]
    real.stop(signal.SIGKILL)
    for worker in tenants:
        goes_on_right(worker)
    real.start()
    for worker in [*tenants, computing(real.tenant("c", 2 * GIB, None, SM_SHARING))]:
        goes_on_right(worker)
    assert [process.identity for process in real.mps_processes()] == mps


def test_twenty_reclaims_of_a_busy_mps_borrower_leave_its_neighbour_right(real):
    neighbour = computing(real.tenant("neighbour", 2 * GIB, None, SM_SHARING))
    owner = real.tenant("owner", real.part(0.6), None, SM_SHARING).holding(0)
    for round in range(20):
        borrower = real.tenant(f"borrower-{round}", GIB, real.part(1), SM_SHARING)
        computing(borrower, real.part(0.6))
        assert owner.plain(real.part(0.5)) == OK
        assert borrower.exits()
        assert "MPS did not terminate" not in real.log_text()
        goes_on_right(neighbour)
        owner.free_all()
    assert not real.notices("MpsFault")
