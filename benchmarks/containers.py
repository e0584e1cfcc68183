"""What the daemon adds to a container's creation. Needs root and containerd, as in tests/lab.

Two containerds take turns, one with the daemon as its plugin and one with none.
"""

import io
import os
import random
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import click
from harness import GIB, MIB

from support import OK
from support.cluster import fraction
from support.cri import Containerd
from support.daemon import Daemon

GPUS, TENANTS = 8, 110


class TimedContainerd(Containerd):
    def _id_from(self, method: str, fields: dict[int, Any]) -> str:
        self._last_fields = fields
        created: str = super()._id_from(method, fields)
        return created

    def timer(self, pod: str, annotations: dict[str, str]) -> Callable[[], float]:
        """Runs a Pod. Each call of the result creates its container once more."""
        self.run(pod, annotations, ["/pause"], [], [])
        return partial(self._creation_ms, self._last_fields)

    def _creation_ms(self, fields: dict[int, Any]) -> float:
        fields[2][1][2] = random.getrandbits(31)  # the attempt, which must be new
        began = time.perf_counter()
        created = self._id_from("CreateContainer", fields)
        took = time.perf_counter() - began
        self._call("RuntimeService/RemoveContainer", {1: created})
        return took * 1000


def quietly(close: Callable[[], None]) -> None:
    with redirect_stdout(io.StringIO()):  # the logs
        close()


def start_containerd(cleanup: ExitStack) -> TimedContainerd:
    runtime = TimedContainerd(Path(cleanup.enter_context(tempfile.TemporaryDirectory())))
    cleanup.callback(quietly, runtime.close)
    runtime.load_image()
    return runtime


def compare(title: str, timers: dict[str, Callable[[], float]], rounds: int) -> None:
    times: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds):
        for name in random.sample(list(times), len(times)):
            time.sleep(0.01)  # or the last removal would count against it
            times[name].append(timers[name]())
    print(f"{title}, ms, load {os.getloadavg()[0]:.1f}")
    for name, values in times.items():
        if name != "bare":
            values = [after - before for before, after in zip(times["bare"], values, strict=True)]
        cuts = statistics.quantiles(values, n=100, method="inclusive")
        quartiles = f"quartiles {cuts[24]:.2f} and {cuts[74]:.2f}"
        print(f"  {name}: p50 {cuts[49]:.2f} ({quartiles}), p99 {cuts[98]:.1f}", flush=True)


@contextmanager
def scraping_and_reclaiming(daemon: Daemon) -> Iterator[None]:
    over = threading.Event()
    owner = daemon.tenant("owner", 32 * GIB).holding(0)
    lender = daemon.tenant("borrower", GIB, 64 * GIB).holding(0)

    def scrape() -> None:
        assert daemon.get("/metrics")[0] == 200

    def reclaim() -> None:
        victim = lender.sibling().holding(60 * GIB)
        assert owner.plain(30 * GIB) == OK and victim.exits()
        owner.free_all()

    def repeat(work: Callable[[], None]) -> int:
        count = 0
        while not over.wait(0.1):
            work()
            count += 1
        return count

    with ThreadPoolExecutor() as pool:
        scrapes, reclaims = pool.submit(repeat, scrape), pool.submit(repeat, reclaim)
        try:
            yield
        finally:
            over.set()
    print(f"  meanwhile: {scrapes.result()} scrapes and {reclaims.result()} reclaims")


@click.command(help=__doc__)
@click.option("--rounds", default=400)
def main(rounds: int) -> None:
    with ExitStack() as cleanup:
        bare, served = start_containerd(cleanup), start_containerd(cleanup)
        options = f"--nri-socket={served.nri_socket}", f"--simulate={GPUS}x80Gi"
        daemon = Daemon("--standalone", *options)
        cleanup.callback(quietly, daemon.close)
        daemon.start()
        for number in range(TENANTS):
            daemon.tenant(f"tenant-{number}", GIB, gpu=number % GPUS).holding(64 * MIB)
        timers = {
            "bare": bare.timer("measured", fraction(GIB)),
            "added with no fraction": served.timer("plain", {}),
            "added": served.timer("measured", fraction(GIB)),
        }
        assert "default/measured/main" in daemon.tenants()
        compare("CreateContainer at rest", timers, rounds)
        with scraping_and_reclaiming(daemon):
            compare("CreateContainer while scraping and reclaiming", timers, rounds)


if __name__ == "__main__":
    main()
