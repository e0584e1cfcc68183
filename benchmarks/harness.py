"""What the benchmarks share. They borrow the tests' daemon and workers."""

import io
import statistics
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent / "tests"
sys.path.insert(0, str(TESTS))

from support.daemon import Daemon  # noqa: E402

GIB = 1 << 30
MIB = 1 << 20
KERNELS = str(TESTS / "gpu/programs/kernels.py")


@contextmanager
def running_daemon(simulate: str | None = None) -> Iterator[Daemon]:
    daemon = Daemon("--standalone", *([f"--simulate={simulate}"] if simulate else []))
    try:
        status = daemon.start().status()
        print(f"{status['gpus'][0]['model']}, driver {status['driver']}", flush=True)
        yield daemon
    finally:
        with redirect_stdout(io.StringIO()):  # its log
            daemon.close()


def spread(values: list[float], digits: int = 0) -> str:
    """The median, and the range."""
    median, low, high = statistics.median(values), min(values), max(values)
    return f"{median:,.{digits}f} ({low:,.{digits}f} to {high:,.{digits}f})"
