"""What the guard adds to CUDA's start-up and to single calls, on a real GPU. Needs nvcc."""

import statistics
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import click
from harness import GIB, peer_option, peer_variables, running_daemon, spread

LIMIT = 32 * GIB
# Runs in a worker, so that under sublet the programs are processes of one tenant.
LAUNCHER = """
def launch_all(command, count, variables):
    import time
    began, environment = time.monotonic(), os.environ | variables
    start = lambda: subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
    processes = [start() for _ in range(count)]
    outputs = [process.communicate()[0] for process in processes]
    assert not any(process.returncode for process in processes)
    return began, outputs
"""


def one_round(
    launcher: Any, variables: dict[str, str], program: str, crowd: bool
) -> dict[str, float]:
    figures = {}
    for count in (1, 16) if crowd else (1,):
        began, outputs = launcher.launch_all([program, "start"], count, variables)
        figures[f"start-up, slowest of {count}, ms"] = (max(map(float, outputs)) - began) * 1000
    for live in (10, 100_000) if crowd else (10,):
        _, [output] = launcher.launch_all([program, "calls", str(live)], 1, variables)
        for line in output.splitlines():
            name, cost = line.split(": ")
            figures[f"{name}, {live:,} live, ns"] = float(cost)
    return figures


@click.command(help=__doc__)
@peer_option
@click.option("--rounds", default=9)
@click.option(
    "--long-rounds", default=3, help="How many of them have 16 processes and 100,000 allocations."
)
def main(peer: Path | None, rounds: int, long_rounds: int) -> None:
    results: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as folder, running_daemon() as node:
        program, source = f"{folder}/calls", Path(__file__).with_suffix(".cu")
        subprocess.run(["nvcc", "-O2", "-arch=native", "-o", program, source], check=True)
        variants = {"bare": (node.outsider(), {}), "sublet": (node.tenant("calls", LIMIT), {})}
        if peer:
            variants["peer"] = (node.outsider(), peer_variables(peer, LIMIT, folder))
        for launcher, _ in variants.values():
            launcher.evaluate(f"exec({LAUNCHER!r}, globals())")
        for round in range(rounds):
            for variant, (launcher, variables) in variants.items():
                for name, figure in one_round(
                    launcher, variables, program, round < long_rounds
                ).items():
                    results[name][variant].append(figure)
    for name, by_variant in sorted(results.items()):
        print(f"{name:45}added: median, best")
        bare = by_variant["bare"]
        for variant, figures in by_variant.items():
            # A busy host only adds time, so the best rounds tell most about a short call.
            median, best = (
                statistics.median(figures) - statistics.median(bare),
                min(figures) - min(bare),
            )
            print(f"  {variant:7}{spread(figures):43}{median:+,.0f}, {best:+,.0f}")


if __name__ == "__main__":
    main()
