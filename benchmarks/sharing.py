"""Four busy tenants on a real GPU in each mode, beside the same four without sublet."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click
from harness import GIB, KERNELS, running_daemon, spread

SMALL_KERNEL = (32, 10_000)  # blocks and rounds: a quarter of an H100's SMs
LARGE_KERNEL = (2048, 2_000)


def prepared(worker: Any, kernel: tuple[int, int]) -> Any:
    worker.holding(0).load(KERNELS)
    worker.prepare(*kernel)
    return worker


def rates(workers: list[Any], how: str, seconds: float) -> list[float]:
    start = time.monotonic() + 0.1
    for worker in workers:
        worker.send(f"kernels_a_second({how!r}, {start}, {start + seconds})")
    return [worker.receive() for worker in workers]


@contextmanager
def bare_mps() -> Iterator[dict[str, str]]:
    with tempfile.TemporaryDirectory() as folder:
        variables = {"CUDA_MPS_PIPE_DIRECTORY": folder, "CUDA_MPS_LOG_DIRECTORY": folder}
        environment = os.environ | variables
        subprocess.run(["nvidia-cuda-mps-control", "-d"], env=environment, check=True)
        try:
            yield variables
        finally:
            subprocess.run(["nvidia-cuda-mps-control"], input=b"quit\n", env=environment)


def compare(node: Any, mode: str, bare_variables: dict[str, str], rounds: int) -> None:
    tenants = [node.tenant(f"{mode}-{i}", 2 * GIB, None, f"--mode={mode}") for i in range(4)]
    groups = {"sublet": tenants, "bare": [node.outsider(**bare_variables) for _ in range(4)]}
    for worker in [*groups["sublet"], *groups["bare"]]:
        prepared(worker, SMALL_KERNEL)
    runs: dict[str, list[list[float]]] = {name: [] for name in groups}
    for _ in range(rounds):
        for name, workers in groups.items():
            runs[name].append(rates(workers, "graph", 1))
    node.end_tenants()
    totals = {name: [sum(run) for run in runs[name]] for name in groups}
    for name in groups:
        print(f"{mode}, {name}: kernels a second {spread(totals[name])}")
    ratio = statistics.median(totals["sublet"]) / statistics.median(totals["bare"])
    shares = [100 * rate / sum(run) for run in runs["sublet"] for rate in run]
    print(f"{mode}: {ratio:.3f} of bare; a tenant's percent of the total {spread(shares, 1)}")


def sm_limit(node: Any) -> None:
    options = {100: [], 50: ["--sm-limit=50"], 25: ["--sm-limit=25"]}
    tenants = {
        percent: prepared(
            node.tenant(f"sm-{percent}", GIB, None, "--mode=sm-sharing", *limit), LARGE_KERNEL
        )
        for percent, limit in options.items()
    }
    for how in ("eager", "graph"):
        alone = {percent: rates([worker], how, 0.6)[0] for percent, worker in tenants.items()}
        for percent in (50, 25):
            print(f"sm-limit {percent}, {how}: {alone[percent] / alone[100]:.2f} of no limit")


@click.command(help=__doc__)
@click.option("--rounds", default=5)
def main(rounds: int) -> None:
    with running_daemon() as node:
        compare(node, "time-slicing", {}, rounds)
        with bare_mps() as variables:
            compare(node, "sm-sharing", variables, rounds)
        sm_limit(node)


if __name__ == "__main__":
    main()
