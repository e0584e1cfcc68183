"""Random tenants, claims, habits and kills against a real daemon, with the invariants checked.

SOAK_SECONDS sets the length and SOAK_SEED the history.
"""

import os
import time
from contextlib import closing
from pathlib import Path

import pytest

from soak.invariants import CLAIM_SECONDS
from soak.model import GPUS
from soak.steps import TOTAL, Soak
from support import eventually

SECONDS = float(os.environ.get("SOAK_SECONDS", "10"))
SEED = int(os.environ.get("SOAK_SEED", "0"))
UNCOLLECTED = 6  # descriptors; an idle daemon does not run its garbage collector
MUST_HAPPEN = "Spilled", "Suspended", "Reclaimed", "Returned", "Resumed"


def footprint(daemon):
    """The daemon's descriptors, and the files that it keeps beyond its bounded history and logs."""
    kept = [path for path in daemon.state.rglob("*") if not path.is_socket()]
    bounded = [daemon.state / name for name in ("history", "usage", "mps/logs", "mps/pipes")]
    files = {path for path in kept if not any(map(path.is_relative_to, bounded))}
    return len(list(Path(f"/proc/{daemon.process.pid}/fd").iterdir())), files


@pytest.mark.timeout(SECONDS + 480)
def test_the_invariants_hold_and_nothing_leaks(start_daemon):
    options = "--return-delay=0.1", "--host-budget=8Gi", f"--claim-timeout={CLAIM_SECONDS}"
    daemon = start_daemon(*options, spec=f"{len(GPUS)}x{TOTAL >> 30}Gi")
    descriptors, files = footprint(daemon)
    soak, end = Soak(daemon, SEED), time.monotonic() + SECONDS
    with closing(soak.watch) as watch:
        try:
            while time.monotonic() < end or not all(watch.tally[each] for each in MUST_HAPPEN):
                soak.step()
            for action in soak.weights:
                soak.step(None if watch.tally[action.__name__] else action)
            while soak.tenants:
                soak.step(soak.verify)
                soak.step(soak.leave)
        finally:
            print(f"seed {SEED}, {soak.count} steps: {dict(sorted(watch.tally.items()))}")
    soak.hang_up(soak.outsider)
    eventually(lambda: [gpu["state"] for gpu in daemon.status()["gpus"]] == ["idle"] * len(GPUS))
    eventually(lambda: not any(map(watch.witness.nvml_rows, GPUS)) and not daemon.mps_processes())
    eventually(lambda: footprint(daemon)[0] <= descriptors + UNCOLLECTED)
    assert daemon.status()["host_memory"]["used_bytes"] == 0
    assert footprint(daemon)[1] == files
