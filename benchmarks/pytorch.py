"""PyTorch's speed on a real GPU: bare, as two kinds of tenant, and under the peer."""

import statistics
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import caps
import click
from harness import difference, peer_option, running_daemon, spread
from turns import TENANTS, Group

PROGRAM = [sys.executable, str(Path(__file__).with_name("pytorch_workloads.py"))]
GROUPS_AT_ONCE = {"training": 1, "inference": 6}  # as many as fit
ROUNDS = {"training": 4, "inference": 20}


def measure(node: Any, kind: str, peer: Path | None, batches: int) -> None:
    caps.prove(node, peer)
    bare: dict[str, list[float]] = defaultdict(list)
    ratios: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(batches):
        groups = [Group(node, [*PROGRAM, kind], TENANTS, peer) for _ in range(GROUPS_AT_ONCE[kind])]
        for group, workloads in [(group, group.until_ready()) for group in groups]:
            for workload in workloads:
                rounds = [group.one_round(workload, with_daemon=True) for _ in range(ROUNDS[kind])]
                bare[workload].append(statistics.median(rates["bare"] for rates in rounds))
                for name in rounds[0].keys() - {"bare"}:
                    ratio = statistics.median(rates[name] / rates["bare"] for rates in rounds)
                    ratios[workload][name].append(ratio)
        node.end_tenants()
    for workload, rates in bare.items():
        print(f"{kind}, {workload}: bare {spread(rates, 1)} steps a second, {len(rates)} groups")
        for name, values in sorted(ratios[workload].items()):
            print(f"  {name:10}over bare: {difference(values, '.3f', none=1)}", flush=True)


@click.command(help=__doc__)
@peer_option
@click.option("--batches", default=4, help="How often to start fresh processes.")
@click.argument("kinds", nargs=-1, type=click.Choice(list(ROUNDS)))
def main(peer: Path | None, batches: int, kinds: tuple[str, ...]) -> None:
    with running_daemon() as node:
        for kind in kinds or ROUNDS:
            measure(node, kind, peer, batches)


if __name__ == "__main__":
    main()
