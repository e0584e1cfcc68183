"""Tenants that release 8b330cf admitted keep its guard, and today's daemon serves them."""

import signal
from pathlib import Path

import pytest

import sublet_simulator
from support import OK, OUT_OF_MEMORY, eventually
from support import daemon as daemons
from support.parking import UNIT, Scene
from support.programs import GUARD, ROOT, folder_of
from support.released import unpack_release

CONTENTS = str(ROOT / "tests/scenarios/programs/contents.py")


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return unpack_release(tmp_path_factory.mktemp("release"))


@pytest.fixture
def old(release, start_daemon, monkeypatch):
    """The release's daemon. `upgrade` puts today's in its place."""
    monkeypatch.setattr(daemons, "SUBLET", [str(release / "bin/sublet")])
    daemon = start_daemon("--return-delay=0.1", spec="1x2Gi")

    def upgrade(number=signal.SIGTERM):
        monkeypatch.undo()
        daemon.restart(number)

    daemon.upgrade = upgrade
    return daemon


def has_guard(worker, library):
    return (folder_of(worker) / "libsublet.so").read_bytes() == Path(library).read_bytes()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_an_upgrade_leaves_caps_and_claims_working(old, release, number):
    scene = Scene(old, "terminate")
    old.upgrade(number)
    assert has_guard(scene.owner, release / "daemon/sublet/guard/libsublet.so")
    assert scene.borrower.plain(2 * UNIT) == OUT_OF_MEMORY
    assert scene.borrower.sibling().holding(0).plain(2 * UNIT) == OUT_OF_MEMORY
    scene.claim()
    assert scene.borrower.exits()
    assert scene.owner.plain(2 * UNIT) == OUT_OF_MEMORY


def test_its_spilled_guard_comes_back_and_spills_again_for_a_new_one(old, release):
    owner = old.tenant("owner", 10 * UNIT).holding(0)
    borrower = old.tenant("borrower", UNIT, 12 * UNIT, "--on-reclaim=spill").holding(0)
    borrower.load(CONTENTS)
    borrower.write_stripes(10 * UNIT, sublet_simulator.ADD_SLOWLY.read_text())

    def parked():
        return old.tenants()["borrower"]["parked_bytes"]

    assert owner.plain(8 * UNIT) == OK
    spilled = eventually(parked)
    old.upgrade()
    assert has_guard(borrower, release / "daemon/sublet/guard/libsublet-spill.so")
    eventually(lambda: parked() == spilled)
    assert borrower.plain(2 * UNIT) == OUT_OF_MEMORY
    borrower.add_one(0)
    owner.kill()
    eventually(lambda: not parked())
    assert borrower.wrong_stripes() == []

    newcomer = old.tenant("newcomer", 10 * UNIT).holding(8 * UNIT)
    assert has_guard(newcomer, GUARD)
    assert eventually(parked) and not old.notices("FellBack")
    assert borrower.wrong_stripes() == []
