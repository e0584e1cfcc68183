"""What release 8b330cf stored opens whole. That release wrote the files in released-state/."""

import json
import shutil
import subprocess
from dataclasses import asdict
from pathlib import Path

import pytest

from sublet.node.overrides import OverridesRecord
from sublet.node.record import TenantRecord
from sublet.nvidia.mps_daemon import MpsRecord
from sublet.reporting.history import StoryRecord
from sublet.services.driver_limits import UnclearedRecord
from sublet.system import records
from sublet.system.procfs import Handle
from support import MIB, eventually
from support.daemon import Daemon

RELEASED = Path(__file__).with_name("released-state")
KINDS = {
    "tenants/*.json": TenantRecord,
    "orders.json": OverridesRecord,
    "mps/daemon.json": MpsRecord,
    "uncleared/*.json": UnclearedRecord,
    "history/*/*.json": StoryRecord,
}


@pytest.mark.parametrize("pattern", KINDS)
def test_no_field_is_lost_or_changed(pattern, tmp_path):
    paths = list(RELEASED.glob(pattern))
    assert paths
    for path in paths:
        records.write(tmp_path / "again.json", records.read(path, KINDS[pattern]))
        again = json.loads((tmp_path / "again.json").read_text())
        assert json.loads(path.read_text()).items() <= again.items()


def revive(path, process):
    """The processes on record are long gone, so one of this test's stands in for them."""
    record, identity = json.loads(path.read_text()), asdict(Handle.open(process.pid).identity)
    record["anchor"] = identity
    for entry in record["suspended"]:
        entry["process"] = identity
    path.write_text(json.dumps(record))
    path.with_suffix("").mkdir()


def test_a_daemon_takes_all_of_it_over():
    daemon = Daemon("--standalone", "--simulate=3x2Gi", "--return-delay=3600")
    shutil.copytree(RELEASED, daemon.state)
    for path in (daemon.state / "tenants").glob("*.json"):
        daemon.commands.append(subprocess.Popen(["sleep", "600"]))
        revive(path, daemon.commands[-1])
    try:
        status = daemon.start().status()
        assert status["paused"] and status["gpus"][1]["draining_for"] == ["operator drain"]
        assert daemon.tenants(0)["owner"]["priority"] == 7
        assert daemon.tenants(0)["sleeper"]["parked_bytes"] > 1280 * MIB
        assert set(daemon.tenants(1)) == {"sleeper", "default/web/main"}
        assert daemon.tenants(2)["server"]["sm_limit"] == 40
        [reclaim] = (RELEASED / "history/harm").iterdir()
        assert "suspended process" in daemon.sublet("explain", reclaim.stem).stdout
        assert not daemon.notices("DamagedRecord") and not daemon.sublet("explain").stderr
        daemon.end_tenants()
        eventually(lambda: not any((daemon.state / "tenants").iterdir()))
    finally:
        daemon.close()
