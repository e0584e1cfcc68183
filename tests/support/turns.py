"""Tenants that compete for a GPU's time."""

import time

from support import GIB, eventually
from support.programs import ROOT

PROGRAMS = ROOT / "tests/gpu/programs/kernels.py", ROOT / "tests/scenarios/programs/turns.py"
# The kernels' milliseconds, and how many make a batch and how.
SHORT, LONG, GRAPH = (1, 10), (30, 1), (1, 10, "graph")
SECONDS = 2


def ready(worker, work=SHORT, ordinal=0):
    worker.holding(0, ordinal)
    for program in PROGRAMS:
        worker.load(str(program))
    worker.prepare_batch(*work)
    return worker


def contender(daemon, name, *options, work=SHORT, limit=None, **place):
    return ready(daemon.tenant(name, GIB, limit, *options, **place), work)


def busy(*workers):
    for worker in workers:
        worker.keep_busy()
    return workers


def percents(*workers, seconds=SECONDS):
    """What each has had of the GPU in the last seconds."""
    now = time.monotonic()
    return [round(worker.percent_between(now - seconds, now), 1) for worker in workers]


def settle_at(workers, expected, tolerance=5):
    """A busy host disturbs the simulated clock, so any stretch will do that begins from now on."""
    seen = []

    def is_near():
        seen.append(percents(*workers))
        time.sleep(0.1)
        return all(abs(a - b) <= tolerance for a, b in zip(seen[-1], expected, strict=True))

    time.sleep(SECONDS)
    try:
        eventually(is_near, 20)
    except AssertionError:
        raise AssertionError(f"{seen[::10]} never came near {expected}") from None
