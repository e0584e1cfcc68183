"""The health check of MPS makes a context, and no borrower may pay for that."""

import shutil
from importlib.resources import files

from support import GIB, MIB, OK, eventually

CONTEXT, HEADROOM = 102 * MIB, 256 * MIB


def test_a_claim_waits_for_the_probes_context_and_harms_nobody(start_daemon, tmp_path):
    # The simulated driver is too quick to be caught at it, so this probe lingers.
    package = shutil.copytree(files("sublet"), tmp_path / "sublet")
    source, release = (
        (package / "nvidia/probe.py").read_text(),
        "cuda.cuDevicePrimaryCtxRelease_v2(0)",
    )
    assert release in source
    lingering = source.replace(release, f"__import__('time').sleep(2) or {release}")
    (package / "nvidia/probe.py").write_text(lingering)
    daemon = start_daemon("--mps-timeout=4", environment={"PYTHONPATH": str(tmp_path)})
    owner = daemon.tenant("owner", 8 * GIB, None, "--mode=sm-sharing").holding(0)
    borrower = daemon.tenant("borrower", GIB, 15 * GIB, "--mode=sm-sharing").holding(10 * GIB)

    eventually(lambda: daemon.gpu()["unattributed_bytes"] < CONTEXT)
    eventually(lambda: daemon.gpu()["unattributed_bytes"] >= CONTEXT)
    assert owner.plain(daemon.gpu()["free_bytes"] - HEADROOM + CONTEXT // 2) == OK
    assert borrower.is_alive() and not daemon.notices("Reclaimed")
