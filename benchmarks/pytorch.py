"""PyTorch's speed on a real GPU: bare, under sublet, as a spill tenant, and under the peer.

Processes differ by chance, so each variant has several, and they take short turns.
"""

import os
import random
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import click
from harness import GIB, peer_option, peer_variables, running_daemon, spread

COMMAND = [sys.executable, str(Path(__file__).with_name("pytorch_workloads.py"))]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
LIMIT = 32 * GIB


@click.command(help=__doc__)
@peer_option
@click.option("--processes", default=2)
@click.option("--rounds", default=6)
def main(peer: Path | None, processes: int, rounds: int) -> None:
    rates: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as folder, running_daemon() as node:
        runners = []
        for i in range(processes):
            outside = {"bare": {}} | ({"peer": peer_variables(peer, LIMIT, folder)} if peer else {})
            for name, variables in outside.items():
                node.commands.append(subprocess.Popen(COMMAND, env=os.environ | variables, **PIPES))
                runners.append((name, node.commands[-1]))
            # With so small a request, nearly all of a spill tenant's memory is made to move.
            for name, options in {"sublet": [], "spill": ["--on-reclaim=spill"]}.items():
                runners.append(
                    (name, node.execute(f"{name}-{i}", GIB, LIMIT, options, COMMAND, **PIPES))
                )
        [workloads] = {process.stdout.readline().strip() for _, process in runners}
        for workload in workloads.split(";") * rounds:
            for name, process in random.sample(runners, len(runners)):
                print(workload, file=process.stdin, flush=True)
                rates[workload][name].append(float(process.stdout.readline()))
    for workload, by_variant in rates.items():
        print(f"{workload}, steps a second")
        for name, figures in sorted(by_variant.items()):
            ratio = statistics.median(figures) / statistics.median(by_variant["bare"])
            print(f"  {name:7}{spread(figures, 1):36}{ratio:.3f} of bare")


if __name__ == "__main__":
    main()
