"""What the benchmarks share. They borrow the tests' daemon and workers."""

import io
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import click

TESTS = Path(__file__).resolve().parent.parent / "tests"
sys.path.insert(0, str(TESTS))

from support.daemon import Daemon  # noqa: E402

GIB = 1 << 30
MIB = 1 << 20
KERNELS = str(TESTS / "gpu/programs/kernels.py")

peer_option = click.option(
    "--peer",
    type=click.Path(exists=True, resolve_path=True, path_type=Path),
    help="HAMi-core's libvgpu.so.",
)


def peer_variables(library: Path, limit: int, folder: Path, compute: int = 0) -> dict[str, str]:
    Path("/tmp/vgpulock").mkdir(exist_ok=True)  # it takes its lock there
    throttle = {"CUDA_DEVICE_SM_LIMIT": str(compute), "GPU_CORE_UTILIZATION_POLICY": "force"}
    return (throttle if compute else {}) | {
        "LD_PRELOAD": str(library),
        "CUDA_DEVICE_MEMORY_LIMIT": f"{limit // MIB}m",
        "CUDA_DEVICE_MEMORY_SHARED_CACHE": tempfile.mkdtemp(dir=folder) + "/peer.cache",
        "LIBCUDA_LOG_LEVEL": "0",
    }


def compile_calls(folder: Path) -> str:
    program, source = str(folder / "calls"), Path(__file__).with_name("calls.cu")
    subprocess.run(["nvcc", "-O2", "-arch=native", "-o", program, source], check=True)
    return program


@contextmanager
def running_daemon(
    simulate: str | None = None, *options: str, on_reclaim: str | None = None
) -> Iterator[Daemon]:
    daemon = Daemon(
        "--standalone",
        *options,
        *([f"--simulate={simulate}"] if simulate else []),
        on_reclaim=on_reclaim,
    )
    try:
        status = daemon.start().status()
        print(f"{status['gpus'][0]['model']}, driver {status['driver']}", flush=True)
        yield daemon
    finally:
        if log := os.environ.get("BENCHMARK_LOG"):
            Path(log).write_text(daemon.log_text())
        with redirect_stdout(io.StringIO()):  # its log
            daemon.close()


def milliseconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def spread(values: list[float], digits: int = 0) -> str:
    """The median, and the range."""
    median, low, high = statistics.median(values), min(values), max(values)
    return f"{median:,.{digits}f} ({low:,.{digits}f} to {high:,.{digits}f})"


def difference(values: list[float], form: str, none: float = 0) -> str:
    """The median, and its 95% confidence interval, which assumes no distribution."""
    ranked, count = sorted(values), len(values)
    below, outside = 0, 0
    while (below := below + math.comb(count, outside)) <= 2**count // 40:
        outside += 1
    low, high = ranked[max(0, outside - 1)], ranked[-max(1, outside)]
    if not outside:
        return f"{statistics.median(values):{form}}, from too few rounds to tell it from noise"
    figure = "not measurable" if low <= none <= high else f"{statistics.median(values):{form}}"
    return f"{figure} [{low:{form}} to {high:{form}}]"
