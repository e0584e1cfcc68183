"""PyTorch's speed on a real GPU: bare, under sublet, as a spill tenant, and under the peer.

Small eager work is bound by the processor, whose speed drifts. So the variants take short turns in
random order, and each turn is compared with bare's in the same round. The daemon is stopped
during the turns that are not sublet's. "control" is bare again, and shows the noise.
"""

import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import click
from harness import GIB, peer_option, peer_variables, running_daemon, spread

COMMAND = [sys.executable, str(Path(__file__).with_name("pytorch_workloads.py"))]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
LIMIT = 32 * GIB
TENANTS = {"sublet": [], "spill": ["--on-reclaim=spill"]}


def start_runners(node: Any, peer: Path | None, folder: str, index: int) -> dict[str, Any]:
    outside: dict[str, dict[str, str]] = {"bare": {}, "control": {}}
    if peer:
        outside["peer"] = peer_variables(peer, LIMIT, folder)
    runners = {
        name: subprocess.Popen(COMMAND, env=os.environ | variables, **PIPES)
        for name, variables in outside.items()
    }
    node.commands += runners.values()
    # With so small a request, nearly all of a spill tenant's memory is made to move.
    for name, options in TENANTS.items():
        runners[name] = node.execute(f"{name}-{index}", GIB, LIMIT, options, COMMAND, **PIPES)
    return runners


def one_round(node: Any, runners: dict[str, Any], workload: str) -> dict[str, float]:
    rates = {}
    for name in random.sample(list(runners), len(runners)):
        node.process.send_signal(signal.SIGCONT if name in TENANTS else signal.SIGSTOP)
        print(workload, file=runners[name].stdin, flush=True)
        rates[name] = float(runners[name].stdout.readline())
    node.process.send_signal(signal.SIGCONT)
    return rates


@click.command(help=__doc__)
@peer_option
@click.option("--processes", default=2, help="Of each variant, since they differ by chance.")
@click.option("--rounds", default=20, help="Of eager inference; the rest is steadier.")
def main(peer: Path | None, processes: int, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder, running_daemon() as node:
        groups = [start_runners(node, peer, folder, index) for index in range(processes)]
        [workloads] = {
            each.stdout.readline().strip() for group in groups for each in group.values()
        }
        for workload in workloads.split(";"):
            turns = groups * (rounds if workload == "inference, eager" else max(1, rounds // 5))
            results = [one_round(node, runners, workload) for runners in turns]
            print(
                f"{workload}: bare {spread([rates['bare'] for rates in results], 1)} steps a second"
            )
            for name in sorted(results[0].keys() - {"bare"}):
                ratios = [rates[name] / rates["bare"] for rates in results]
                low, median, high = statistics.quantiles(ratios)
                best = max(r[name] for r in results) / max(r["bare"] for r in results)
                quartiles = f"quartiles {low:.3f} and {high:.3f}"
                print(f"  {name:8}{median:.3f} of bare ({quartiles}); best turns {best:.3f}")


if __name__ == "__main__":
    main()
