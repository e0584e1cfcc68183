"""What the guard adds to single calls, on a real GPU. Needs nvcc."""

import statistics
from pathlib import Path
from typing import Any

import caps
import click
from harness import compile_calls, difference, peer_option, running_daemon, spread
from turns import TENANTS, Group


def measure(node: Any, peer: Path | None, live: int, count: int, rounds: int) -> None:
    caps.prove(node, peer)
    program = compile_calls(node.folder)
    groups = [Group(node, [program, str(live)], TENANTS, peer) for _ in range(count)]
    [workloads, *_] = [group.until_ready() for group in groups]
    for workload in workloads:
        results = [[group.one_round(workload) for _ in range(rounds)] for group in groups]
        bare = [statistics.median(costs["bare"] for costs in each) for each in results]
        print(f"{workload}, {live:,} live: bare {spread(bare)} ns")
        for name in sorted(results[0][0].keys() - {"bare"}):
            added = [statistics.median(c[name] - c["bare"] for c in r) for r in results]
            print(f"  {name:10}adds {difference(added, '+,.0f')}", flush=True)
    node.end_tenants()


@click.command(help=__doc__)
@peer_option
@click.option("--groups", "count", default=6)
@click.option("--rounds", default=20)
def main(peer: Path | None, count: int, rounds: int) -> None:
    with running_daemon() as node:
        for live in (10, 100_000):
            measure(node, peer, live, count, rounds)


if __name__ == "__main__":
    main()
