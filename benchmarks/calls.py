"""What the guard adds to single calls, on a real GPU. Needs nvcc."""

import statistics
from pathlib import Path

import click
from harness import compile_calls, peer_option, running_daemon, spread
from turns import Group


@click.command(help=__doc__)
@peer_option
@click.option("--groups", "count", default=6)
@click.option("--rounds", default=20)
def main(peer: Path | None, count: int, rounds: int) -> None:
    with running_daemon() as node:
        program = compile_calls(node.folder)
        for live in (10, 100_000):
            groups = [Group(node, [program, str(live)], {"sublet": []}, peer) for _ in range(count)]
            [workloads, *_] = [group.until_ready() for group in groups]
            for workload in workloads:
                results = [[group.one_round(workload) for _ in range(rounds)] for group in groups]
                bare = [statistics.median(costs["bare"] for costs in each) for each in results]
                print(f"{workload}, {live:,} live: bare {spread(bare)} ns")
                for name in sorted(results[0][0].keys() - {"bare"}):
                    added = [statistics.median(c[name] - c["bare"] for c in r) for r in results]
                    print(f"  {name:8}adds {spread(added)}", flush=True)
            node.end_tenants()


if __name__ == "__main__":
    main()
