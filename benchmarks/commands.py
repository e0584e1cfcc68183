"""How soon each command answers on a busy node, and what an open page costs the daemon."""

import statistics
import time
from pathlib import Path
from typing import Any

import click
from crowd import cpu_seconds
from harness import GIB, TESTS, running_daemon, spread

from support import OK
from support.browser import chromium

GPUS = 8
COMMANDS = (
    "status",
    "status --json",
    "explain",
    "report",
    "report --csv",
    "exec --request=1Gi true",
    "exec --request=1Gi --wait true",
    "drain 0",
    "undrain 0",
    "pause",
    "resume",
    "doctor",
    f"check {TESTS.parent}/deploy/examples",
)


def populate(node: Any, count: int) -> None:
    """Each GPU has a borrower, which spills for the last of the tenants after it."""
    for gpu in range(min(GPUS, count)):
        node.tenant(f"sweep-{gpu}", 4 * GIB, 80 * GIB, gpu=gpu).holding(46 * GIB)
    for n in range(GPUS, count):
        worker = node.tenant(f"model-{n}", 6 * GIB, gpu=n % GPUS).holding(0)
        assert worker.plain((1 + n // GPUS % 5) * GIB) == OK


def time_commands(node: Any, rounds: int) -> None:
    times: dict[str, list[float]] = {command: [] for command in COMMANDS}
    for _ in range(rounds):
        for command in COMMANDS:
            began = time.perf_counter()
            node.sublet(*command.split(), check=True)
            times[command].append((time.perf_counter() - began) * 1000)
    for command, each in times.items():
        print(f"{spread(each):>20} ms  sublet {command.partition(' /')[0]}", flush=True)


def percent_of_core(node: Any, seconds: float) -> float:
    began = cpu_seconds(node)
    time.sleep(seconds)
    return 100 * (cpu_seconds(node) - began) / seconds


def time_page(node: Any, rounds: int, seconds: float, screenshot: Path | None) -> None:
    closed, opened = [], []
    with chromium() as browser:
        for _ in range(rounds):
            closed.append(percent_of_core(node, seconds))
            with browser.new_page() as page:
                page.goto(f"http://127.0.0.1:{node.port}/")
                page.wait_for_selector(".gpu")
                opened.append(percent_of_core(node, seconds))
                if screenshot:
                    page.screenshot(path=screenshot, full_page=True)
    added = statistics.median(opened) - statistics.median(closed)
    print(f"percent of a core: {spread(closed, 2)} with no page, {spread(opened, 2)} with one open")
    print(f"an open page adds {added:.2f}")


@click.command(help=__doc__)
@click.option("--tenants", default=80)
@click.option("--rounds", default=5)
@click.option("--seconds", default=10, help="Of each measurement of the daemon's CPU time.")
@click.option("--screenshot", type=click.Path(path_type=Path), help="Where to save the page.")
def main(tenants: int, rounds: int, seconds: int, screenshot: Path | None) -> None:
    with running_daemon(f"{GPUS}x80Gi") as node:
        populate(node, tenants)
        time_commands(node, rounds)
        time_page(node, rounds, seconds, screenshot)
        assert sum(len(gpu["tenants"]) for gpu in node.status()["gpus"]) == tenants


if __name__ == "__main__":
    main()
