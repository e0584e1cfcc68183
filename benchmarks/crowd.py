"""What it costs the daemon when many tenants arrive one by one, and then all leave at once."""

import http.client
import os
import threading
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import click
from harness import GIB, MIB, running_daemon, spread

from support import OK, eventually

GPUS, VICTIMS = 8, 20
PROBE_SECONDS = 0.03


def cpu_seconds(node: Any) -> float:
    return time.clock_gettime(~node.process.pid << 3 | 2)  # as clock_getcpuclockid(3) makes it


def keep_timing(probe: Callable[[], None], most: int, over: threading.Event) -> list[float]:
    times: list[float] = []

    def loop() -> None:
        while len(times) < most and not (times and over.wait(PROBE_SECONDS)):
            began = time.perf_counter()
            probe()
            times.append((time.perf_counter() - began) * 1000)

    threading.Thread(target=loop).start()
    return times


def check_health(node: Any) -> None:
    with closing(http.client.HTTPConnection("127.0.0.1", node.port, timeout=30)) as connection:
        connection.request("GET", "/healthz")
        assert connection.getresponse().status == 200


def claim(owner: Any) -> None:
    """Each takes one victim."""
    assert owner.plain(2 * GIB + 512 * MIB) == OK


def run(count: int) -> tuple[float, float]:
    with running_daemon(f"{GPUS}x80Gi", on_reclaim="terminate") as node:
        began = cpu_seconds(node)
        crowd = [
            node.tenant(f"t{n}", 16 * MIB, GIB, "--priority=1", gpu=n % GPUS).holding(2 * MIB)
            for n in range(count)
        ]
        arriving = cpu_seconds(node) - began
        # One of the crowd's GPUs would have room once they have left, so this one is emptied first.
        for worker in crowd[::GPUS]:
            worker.kill()
        owner = node.tenant("owner", 60 * GIB).holding(0)
        for n in range(VICTIMS):
            node.tenant(f"v{n}", MIB, 3 * GIB, "--on-reclaim=terminate").holding(2 * GIB)
        node.tenant("filler", MIB, 80 * GIB, "--priority=9").holding(0).fill()
        # On few cores, hundreds of dying processes would starve everything, the probes too.
        for worker in (each for each in crowd if not each.exits(0)):
            os.sched_setscheduler(worker.pid, os.SCHED_IDLE, os.sched_param(0))

        over, began, started = threading.Event(), cpu_seconds(node), time.monotonic()
        for worker in crowd:
            if not worker.exits(0):
                os.kill(worker.pid, 9)
        health = keep_timing(partial(check_health, node), 10_000, over)
        claims = keep_timing(partial(claim, owner), VICTIMS, over)
        records = node.state / "tenants"  # which has a link for each folder in it
        eventually(lambda: records.stat().st_nlink - 2 <= 2 + VICTIMS - len(claims), 120)
        leaving, took = cpu_seconds(node) - began, time.monotonic() - started
        over.set()
        time.sleep(0.5)
    print(f"{count} tenants: CPU to admit {arriving:.2f} s, and {leaving:.2f} s as they left")
    print(f"  that took {took:.2f} s; meanwhile, in ms: /healthz {spread(health)},", end=" ")
    print(f"a claim with one victim {spread(claims)}", flush=True)
    return arriving, leaving


@click.command(help=__doc__)
@click.option("--tenants", default=80, help="And then ten times as many.")
def main(tenants: int) -> None:
    few, many = run(tenants), run(10 * tenants)
    admit, leave = (large / small for small, large in zip(few, many, strict=True))
    print(f"ten times the tenants: {admit:.1f} times the CPU to admit, {leave:.1f} to leave")


if __name__ == "__main__":
    main()
