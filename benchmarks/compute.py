"""What compute requests, limits and urgency deliver. On a real GPU it needs PyTorch."""

import itertools
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import caps
import click
import pytorch
from harness import GIB, peer_option, peer_variables, running_daemon

from support import eventually
from support.turns import busy, ready

PARTS = ["urgent", "shares", "limit", "overhead"]
WORKLOADS = str(Path(__file__).with_name("compute_workloads.py"))
WINDOW = 2


@dataclass
class Bench:
    node: Any
    is_simulated: bool
    seconds: float
    is_spilled: bool
    numbers: Iterator[int] = field(default_factory=itertools.count)

    @property
    def kernels(self) -> dict[str, tuple[Any, ...]]:
        short = (1, 5) if self.is_simulated else (0.1, 50)
        return {"short": short, "30 ms": (30, 1), "graphs": (*short, "graph")}

    def tenant(self, *options: str, work: tuple[Any, ...] = (1, 1)) -> Any:
        name = f"tenant-{next(self.numbers)}"
        return ready(self.node.tenant(name, GIB, 32 * GIB, *options), work)

    def program(self, role: str, how: str, *options: str) -> Any:
        if self.is_simulated:
            return self.tenant(*options, work=(1, 5 if role == "service" else 30, how))
        worker = self.tenant(*options)
        worker.load(WORKLOADS)
        if role == "service":
            worker.prepare_pytorch_service(how, sys.path)
        else:
            worker.prepare_pytorch("training", how, sys.path)
        return worker

    def spill(self, borrower: Any, *options: str) -> None:
        """Has an owner take 2 GiB, which the borrower holds idle."""
        if self.is_spilled:
            assert borrower.plain(8 * GIB) == 0
            requests = sum(each["request_bytes"] for each in self.node.tenants().values())
            owner = self.node.tenant("owner", self.node.part(1) - requests, None, *options)
            assert owner.holding(0).plain(self.node.gpu()["free_bytes"] + 2 * GIB) == 0
            eventually(lambda: any(each["parked_bytes"] for each in self.node.tenants().values()))

    def windows(self, workers: list[Any]) -> list[list[float]]:
        """Each worker's percent of the GPU in every stretch of 2 s, a tenth of a second apart."""
        start = time.monotonic() + 0.6
        time.sleep(0.6 + self.seconds)
        starts = [start + step / 10 for step in range(round(10 * (self.seconds - WINDOW)) + 1)]
        return [[worker.percent_between(at, at + WINDOW) for worker in workers] for at in starts]

    def clear(self) -> None:
        self.node.end_tenants()
        eventually(lambda: self.node.gpu()["state"] == "idle")


def urgent(bench: Bench, mode: str, service_is: str, trainer_is: str) -> None:
    """The service is busy a quarter of the time. The trainer runs before anybody is urgent."""
    mode_option = f"--mode={mode}"
    trainer = bench.program("trainer", trainer_is, mode_option)
    plain = bench.program("service", service_is, mode_option)
    count = max(100, round(bench.seconds / 4 / plain.evaluate("batch_seconds")))
    alone = plain.serve_requests(count)
    [[solo]] = bench.windows(list(busy(trainer)))[:1]
    beside = plain.serve_requests(count)
    trainer.rest()
    service = bench.program("service", service_is, mode_option, "--compute-request=50", "--urgent")
    service.serve_requests(10)
    trainer.keep_busy()
    bench.spill(trainer, mode_option)
    served = service.serve_requests(count)
    start, end = served["span"]
    left = 1 - count * alone["p50"] * plain.evaluate("batch_seconds") / (end - start)
    print(
        f"{mode}, {service_is} service, {trainer_is} trainer: p99 over solo "
        f"{served['p99'] / alone['p99']:.2f} (p50 {served['p50'] / alone['p50']:.2f}), with no "
        f"terms {beside['p99'] / alone['p99']:.2f}; the trainer gets "
        f"{trainer.percent_between(start, end) / solo / left:.3f} of the time that is left",
        flush=True,
    )
    bench.clear()


def shares(bench: Bench, requests: tuple[int, ...], name: str) -> None:
    totals = []
    for terms in ([0] * len(requests), requests):
        work = bench.kernels[name]
        workers = [bench.tenant(f"--compute-request={each}", work=work) for each in terms]
        bench.spill(busy(*workers)[0])
        windows = bench.windows(workers)
        totals.append(sum(map(sum, windows)) / len(windows))
        bench.clear()
    got = [[100 * each / sum(window) for each in window] for window in windows]
    worst = max(abs(a - b) for window in got for a, b in zip(window, requests, strict=True))
    means = "/".join(f"{sum(each) / len(got):.1f}" for each in zip(*got, strict=True))
    print(
        f"{'/'.join(map(str, requests))}, {name}: {means}, at worst {worst:.1f} points off; "
        f"{totals[1] / totals[0]:.3f} of the work done under plain time-slicing",
        flush=True,
    )


def limit(bench: Bench, name: str, peer: Path | None) -> None:
    work, report = bench.kernels[name], f"limit 40, {name}:"
    for variant in ["sublet", "peer"] if peer else ["sublet"]:
        if peer and variant == "peer":
            variables = peer_variables(peer, 32 * GIB, bench.node.folder, compute=40)
            worker = ready(bench.node.outsider(**variables), work)
        else:
            worker = bench.tenant("--compute-limit=40", work=work)
            bench.spill(worker)
        got = [each for [each] in bench.windows(list(busy(worker)))]
        report += f" {variant} {sum(got) / len(got):.1f} ({min(got):.1f} to {max(got):.1f})"
        bench.clear()
    print(report, flush=True)


@click.command(help=__doc__)
@peer_option
@click.option("--simulate", is_flag=True, help="With made-up kernels on the simulated driver.")
@click.option("--seconds", type=click.FloatRange(WINDOW), default=4, help="For each figure.")
@click.option("--spilled", is_flag=True, help="With 2 GiB of one tenant's idle memory on the host.")
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
def main(
    peer: Path | None, simulate: bool, seconds: float, spilled: bool, parts: tuple[str, ...]
) -> None:
    parts, kinds = parts or tuple(PARTS), ("eager", "graph")
    with running_daemon("1x80Gi" if simulate else None) as node:
        caps.prove(node, peer)
        bench = Bench(node, simulate, seconds, spilled)
        if "urgent" in parts:
            for case in itertools.product(("time-slicing", "sm-sharing"), kinds, kinds):
                urgent(bench, *case)
        if "shares" in parts:
            for requests, name in itertools.product([(70, 30), (50, 30, 20)], bench.kernels):
                shares(bench, requests, name)
        for name in bench.kernels if "limit" in parts else ():
            limit(bench, name, peer)
        for kind in pytorch.ROUNDS if "overhead" in parts and not simulate else ():
            pytorch.measure(node, kind, peer, batches=1)


if __name__ == "__main__":
    main()
