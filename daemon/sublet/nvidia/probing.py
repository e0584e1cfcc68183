"""Runs probe.py."""

import sys
from pathlib import Path

from sublet.system.subprocesses import run

CUDA_OUT_OF_MEMORY = 2


async def run_probe(arguments: list[str], environment: dict[str, str], seconds: float) -> int:
    """CUDA's result for one of its probes."""
    program = [sys.executable, "-I", "-S", str(Path(__file__).with_name("probe.py"))]
    return int((await run([*program, *arguments], environment, seconds)).split()[-1])
