"""What users wait for and the daemon takes, with 8, 80 and 800 tenants on 8 simulated GPUs."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from commands import GPUS, percent_of_core
from harness import GIB, MIB, milliseconds, running_daemon, spread

from support import OK, eventually

LOAN = HEADROOM = 256 * MIB
SPARE = GIB  # memory returns only where there is room to spare


def until_first_instruction(node: Any, *prefix: str) -> float:
    began = time.time()
    command = [*prefix, "date", "+%s.%N"]
    return 1000 * (float(subprocess.check_output(command, env=node.environment)) - began)


def time_interfaces(node: Any, rounds: int) -> None:
    def get(path: str) -> None:
        assert node.get(path)[0] == 200

    def fetch(path: str) -> Callable[[], float]:
        return lambda: milliseconds(lambda: get(path))

    def run(*arguments: str) -> Callable[[], float]:
        return lambda: milliseconds(lambda: node.sublet(*arguments, check=True))

    exec_ = sys.executable, "-m", "sublet", "exec", "--request=1Mi"
    timers = {
        "sublet exec, until the command runs": lambda: until_first_instruction(node, *exec_),
        **{f"sublet {name}": run(name) for name in ("status", "explain", "report", "doctor")},
        "a scrape": fetch("/metrics"),
        "the page's figures": fetch("/page/node"),
    }
    times = {name: [timer() for _ in range(rounds)] for name, timer in timers.items()}
    for name, values in times.items():
        print(f"  {name}, ms: {spread(values)}", flush=True)


def time_reclaim(node: Any, count: int, rounds: int) -> None:
    """Every borrower spills. The return's time leaves out --return-delay."""
    owner = node.tenant("owner", 50 * GIB, 80 * GIB, "--priority=9").holding(0)
    for n in range(count):
        node.tenant(f"borrower-{n}", 520 * MIB, GIB).holding(LOAN)
    filler = node.outsider().holding(0)
    assert filler.plain(node.gpu()["free_bytes"] - HEADROOM - SPARE) == OK
    waits, returns = [], []
    for _ in range(rounds):
        spills, returned = len(node.notices("Spilled")), len(node.notices("Returned"))
        began = time.perf_counter()
        assert owner.plain(SPARE + count * LOAN - LOAN // 2) == OK
        waits.append(1000 * (time.perf_counter() - began))
        eventually(lambda: len(node.notices("Spilled")) >= spills + count)  # noqa: B023
        time.sleep(0.2)
        began = time.perf_counter()
        owner.free_latest()
        eventually(lambda: len(node.notices("Returned")) >= returned + count)  # noqa: B023
        returns.append(1000 * (time.perf_counter() - began))
    print(f"  {count} spill, ms: reclaim {spread(waits)}, return {spread(returns)}", flush=True)
    for worker in node.switchboard.workers[-count - 2 :]:
        worker.kill()


def run(count: int, rounds: int) -> None:
    with running_daemon(f"{GPUS}x80Gi", "--return-delay=0.1", "--host-budget=16Gi") as node:
        for n in range(count):
            node.tenant(f"t{n}", 600 * MIB, gpu=1 + n % (GPUS - 1)).holding(2 * MIB)
        print(f"{count} tenants")
        time.sleep(2)
        print(f"  at rest, % of a core: {spread([percent_of_core(node, 4) for _ in range(3)], 1)}")
        time_interfaces(node, rounds)
        pages = int(Path(f"/proc/{node.process.pid}/statm").read_text().split()[1])
        print(f"  resident, MiB: {pages * os.sysconf('SC_PAGE_SIZE') / MIB:.0f}")
        starts = [(node.stop(), milliseconds(node.start))[1] for _ in range(3)]
        print(f"  start until ready, ms: {spread(starts)}")
        for borrowers in (1, 50):
            time_reclaim(node, borrowers, rounds)


@click.command(help=__doc__)
@click.option("--rounds", default=7)
@click.option("--tenants", multiple=True, default=(8, 80, 800))
def main(rounds: int, tenants: tuple[int, ...]) -> None:
    for count in tenants:
        run(count, rounds)


if __name__ == "__main__":
    main()
