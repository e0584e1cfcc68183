"""Damage in the state folder is mended or reported, and lifts no cap."""

import json
import os
import signal
import struct
import subprocess
import time
from contextlib import suppress

import pytest

from support import GIB, OK, OUT_OF_MEMORY, eventually
from support.cluster import fraction
from support.daemon import Daemon
from support.parking import Scene
from support.runtime import Runtime


def cut_short(daemon, pattern):
    daemon.stop(signal.SIGKILL)
    for path in daemon.state.glob(pattern):
        os.truncate(path, path.stat().st_size // 2)


def test_a_damaged_record_is_mended_from_its_copy(daemon):
    worker = daemon.tenant("a", 2 * GIB).holding(GIB)
    daemon.sublet("drain", 1)
    cut_short(daemon, "**/*.json")
    assert daemon.start().tenants()["a"]["pids"] == [worker.pid]
    assert daemon.gpu(1)["state"] == "draining"
    assert daemon.await_log("its copy was read instead", 2) == 2


def test_with_the_copy_damaged_too_the_cap_stays_and_the_loss_is_reported(daemon):
    worker = daemon.tenant("a", 2 * GIB).holding(GIB)
    daemon.sublet("drain", 1)
    cut_short(daemon, "**/*.json*")
    daemon.start()
    assert worker.sibling().holding(0).plain(GIB) == OUT_OF_MEMORY
    drain, tenant = (each["message"] for each in daemon.await_notices("DamagedRecord", 2))
    assert "drain or pause is lifted" in drain and "It keeps its cap" in tenant
    daemon.end_tenants()
    assert not any((daemon.restart().state / "tenants").iterdir())


@pytest.mark.root
def test_a_container_whose_record_is_lost_is_not_stopped(start_daemon):
    runtime = Runtime()
    try:
        daemon = start_daemon(f"--nri-socket={runtime.socket}", ready=False)
        eventually(lambda: daemon.status()["driver"])
        runtime.connect()
        container = runtime.start(runtime.spawn(runtime.create("pod", fraction(GIB))))
        cut_short(daemon, "tenants/*.json*")
        daemon.start(ready=False)
        runtime.connect([container])
        runtime.announce("StartContainer", container)  # refused, if it were taken for uncapped
        assert daemon.await_notices("DamagedRecord") and not daemon.notices("Stopped")
    finally:
        runtime.close()


def test_a_limit_that_was_stored_and_not_published_reaches_the_guard(daemon):
    worker = daemon.tenant("a", 2 * GIB, 8 * GIB).holding(GIB)
    daemon.stop(signal.SIGKILL)
    [path] = daemon.state.glob("tenants/*.json")
    record = json.loads(path.read_text())
    [share] = record["shares"].values()
    record["fraction"]["limit"] = share["limit"] = 4 * GIB
    path.write_text(json.dumps(record))
    daemon.start()
    assert worker.plain(5 * GIB) == OUT_OF_MEMORY


def test_a_freeze_by_the_clock_of_an_earlier_boot_is_lifted(start_daemon):
    daemon = start_daemon("--claim-timeout=1", spec="1x16Gi")
    daemon.stop(signal.SIGKILL)
    [page] = (daemon.state / "gpus").iterdir()
    with page.open("r+b") as file:
        file.seek(16)
        file.write(struct.pack("q", time.monotonic_ns() + 10**15))
    assert daemon.start().tenant("a", GIB, 16 * GIB).holding(0).plain(2 * GIB) == OK


@pytest.fixture
def on_a_small_disk():
    daemon = Daemon("--standalone", "--simulate=1x2Gi", "--return-delay=0.1")
    for folder, size in ((daemon.state, "8m"), (daemon.simulator, "256m")):
        folder.mkdir()
        subprocess.check_call(["mount", "-ttmpfs", f"-osize={size},mode=755", "none", folder])
    try:
        yield daemon.start()
    finally:
        daemon.stop()
        subprocess.check_call(["umount", "--recursive", "--lazy", daemon.state])
        daemon.close()


@pytest.mark.root
def test_a_full_disk_makes_the_node_unready_and_stops_no_suspension_or_return(on_a_small_disk):
    daemon, scene = on_a_small_disk, Scene(on_a_small_disk, "suspend")
    with (daemon.state / "filler").open("wb", 0) as filler:

        def is_full():
            with suppress(OSError):
                while True:
                    filler.write(bytes(4096))
            return "files can be stored: No space" in daemon.get("/readyz")[1]

        eventually(is_full)
        assert "No space" in daemon.sublet("exec", "--request=1Mi", "true").stderr
        scene.claim()
        scene.comes_back()
        scene.claim()
        filler.truncate(0)
    eventually(lambda: '"in_transit": false' in "".join(p.read_text() for p in records(daemon)))
    daemon.restart()
    scene.comes_back()


def records(daemon):
    return daemon.state.glob("tenants/*.json")
