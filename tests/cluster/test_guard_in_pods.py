"""A Pod keeps its own preloads, and nobody else can reach its ledger."""

import re
import subprocess
from pathlib import Path

import pytest

from support import GIB, OUT_OF_MEMORY
from support.cluster import fraction, host_paths

pytestmark = pytest.mark.cluster


@pytest.mark.parametrize("mounted", ["ld.so.preload", "."], ids=["the file", "all of /etc"])
def test_a_pods_own_preloads_are_loaded_beside_the_guard(start_on_cluster, mounted):
    pods = start_on_cluster()
    own = pods.daemon.folder / "etc"
    own.mkdir()
    (own / "ld.so.preload").write_text("libresolv.so.2\n")
    places = {path: path for path in host_paths(pods.daemon.switchboard.folder)}
    places[str(Path("/etc", mounted))] = str(own / mounted)
    mounts = [{"name": f"v{i}", "mountPath": path} for i, path in enumerate(places)]
    volumes = [{"name": f"v{i}", "hostPath": {"path": p}} for i, p in enumerate(places.values())]
    worker = pods.worker(
        "a", fraction(2 * GIB), container={"volumeMounts": mounts}, volumes=volumes
    )
    assert worker.evaluate("'libresolv' in open('/proc/self/maps').read()")
    assert worker.holding(GIB).plain(GIB) == OUT_OF_MEMORY
    assert (own / "ld.so.preload").read_text() == "libresolv.so.2\n"


def test_what_mountinfo_shows_lets_no_other_user_in(start_on_cluster):
    pods = start_on_cluster()
    worker = pods.worker("a", fraction(2 * GIB), container=pods.unprivileged("a", 1234))
    assert worker.holding(GIB).plain(GIB) == OUT_OF_MEMORY
    mounts = Path(f"/proc/{worker.pid}/mountinfo").read_text()
    [name] = set(re.findall(r"/([0-9a-f]{24}) /\.sublet ", mounts))
    ways = [pods.daemon.state / way / name for way in ("tenants", "private")]
    paths = [way / file for way in ways for file in ("ledger", "socket")]
    assert all(path.exists() for path in paths)
    for user in (1234, 65534):
        found = subprocess.run(["find", *paths, "-writable"], user=user, capture_output=True)
        assert not found.stdout and found.stderr.count(b"Permission denied") >= len(paths)
    assert not pods.daemon.notices("NoOwnPreloads")
