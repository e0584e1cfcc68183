"""What the guard adds to CUDA's start-up, on a real GPU. Needs nvcc."""

import random
from collections import defaultdict
from pathlib import Path

import caps
import click
from harness import (
    GIB,
    compile_calls,
    difference,
    peer_option,
    peer_variables,
    running_daemon,
    spread,
)

LIMIT = 32 * GIB
# Runs in a worker, so that under sublet the programs are processes of one tenant.
LAUNCHER = """
def slowest_start_ms(program, count, variables):
    import time
    began, environment = time.monotonic(), os.environ | variables
    start = lambda: subprocess.Popen([program], env=environment, stdout=subprocess.PIPE)
    processes = [start() for _ in range(count)]
    return (max(float(process.communicate()[0]) for process in processes) - began) * 1000
"""


@click.command(help=__doc__)
@peer_option
@click.option("--rounds", default=24, help="With one process; a quarter as many with 16.")
def main(peer: Path | None, rounds: int) -> None:
    with running_daemon() as node:
        caps.prove(node, peer)
        program = compile_calls(node.folder)
        variants = {"bare": (node.outsider(), {}), "sublet": (node.tenant("starts", LIMIT), {})}
        if peer:
            variants["peer"] = (node.outsider(), peer_variables(peer, LIMIT, node.folder))
        for launcher, _ in variants.values():
            launcher.evaluate(f"exec({LAUNCHER!r}, globals())")
        for count, repeats in {1: rounds, 16: max(1, rounds // 4)}.items():
            times: dict[str, list[float]] = defaultdict(list)
            for _ in range(repeats):
                for name in random.sample(list(variants), len(variants)):
                    launcher, variables = variants[name]
                    times[name].append(launcher.slowest_start_ms(program, count, variables))
            bare = times.pop("bare")
            print(f"slowest of {count}, {repeats} rounds: bare {spread(bare)} ms")
            for name, values in sorted(times.items()):
                added = [after - before for before, after in zip(bare, values, strict=True)]
                print(f"  {name:8}{difference(added, '+,.0f')}", flush=True)


if __name__ == "__main__":
    main()
