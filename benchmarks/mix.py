"""Replays one seeded mix of programs on a real GPU in four ways, and compares what got done.

Needs PyTorch. docs/benchmarks.md describes the mixes, and says why they are fair.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import caps
import click
from harness import peer_option, peer_variables, running_daemon

PROGRAM = [sys.executable, str(Path(__file__).with_name("mix_programs.py"))]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
ALONE, SLICED, FIXED, SUBLET = "one after another", "time-slicing", "fixed shares", "sublet"
JOB_STEPS = 400


@dataclass(frozen=True)
class Mix:
    service_duty: float  # the part of the time that is bursts
    notebook_duty: float
    input_seconds: float  # for which a job waits before each step
    jobs_at_once: int  # where they can borrow; under fixed shares only one fits


MIXES = {"day": Mix(0.25, 0.25, 0.035, 2), "busy": Mix(1, 1, 0, 1)}


@dataclass(frozen=True)
class Guarantee:
    memory: float  # of the GPU
    compute: int
    is_urgent: bool = False
    limit: float | None = None


SERVICE = Guarantee(0.10, 25, is_urgent=True)
NOTEBOOK = Guarantee(0.45, 10)
TRAINING = Guarantee(0.34, 40, limit=0.34)


@dataclass
class Outcome:
    seconds: float = 0
    steps: int = 0
    lost_steps: int = 0
    out_of_memory: int = 0
    ended: int = 0
    p99: list[float] = field(default_factory=list)  # of each service

    def add(self, process: subprocess.Popen[str]) -> None:
        lines = process.communicate()[0].splitlines()
        result = json.loads(lines[-1]) if lines and lines[-1] else {"steps": len(lines)}
        self.out_of_memory += result.get("out_of_memory", 0)
        self.ended += "is_finished" not in result
        if result.get("is_finished"):
            self.steps += result["steps"]
        else:
            self.lost_steps += result["steps"]
        if latencies := result.get("latencies"):
            self.p99.append(statistics.quantiles(latencies, n=100, method="inclusive")[98])


@dataclass
class Replay:
    node: Any
    way: str
    mix: Mix
    peer: Path | None
    seconds: float
    seed: int
    outcome: Outcome = field(default_factory=Outcome)

    def start(self, program: str, terms: Guarantee, **settings: float) -> subprocess.Popen[str]:
        command, request = [*PROGRAM, program, json.dumps(settings)], self.node.part(terms.memory)
        if self.way == SUBLET:
            options = [f"--compute-request={terms.compute}", *["--urgent"] * terms.is_urgent]
            limit = terms.limit and self.node.part(terms.limit)
            return self.node.execute(program, request, limit, options, command, **PIPES)
        variables = dict(os.environ)
        if self.way == FIXED and self.peer:
            variables |= peer_variables(self.peer, request, self.node.folder, terms.compute)
        self.node.commands.append(subprocess.Popen(command, env=variables, **PIPES))
        return self.node.commands[-1]

    def service(self, number: int) -> subprocess.Popen[str]:
        settings = {"cache": self.node.part(0.05), "per_second": 80, "duty": self.mix.service_duty}
        return self.start("service", SERVICE, seed=self.seed + number, **settings)

    def notebook(self) -> subprocess.Popen[str]:
        peak, duty = self.node.part(0.42), self.mix.notebook_duty
        return self.start("notebook", NOTEBOOK, seed=self.seed, peak=peak, duty=duty)

    def train_until(self, end: float, slots: int) -> list[subprocess.Popen[str]]:
        """One slot of the queue, with its part of the queue's guarantee."""
        terms = replace(TRAINING, memory=TRAINING.memory / slots, compute=TRAINING.compute // slots)
        settings = {"peak": self.node.part(0.30), "input_seconds": self.mix.input_seconds}
        jobs = []
        while time.monotonic() < end:
            jobs.append(self.start("training", terms, steps=JOB_STEPS, end=end, **settings))
            jobs[-1].wait()
        return jobs

    def together(self, residents: list[subprocess.Popen[str]], slots: int) -> None:
        for process in residents:
            if process.stdout.readline() != "ready\n":
                raise click.ClickException(f"{process.args[-2]} did not start ({self.way})")
        start = time.monotonic()
        for process in residents:
            print(start, start + self.seconds, file=process.stdin, flush=True)
        with ThreadPoolExecutor() as pool:
            queues = [
                pool.submit(self.train_until, start + self.seconds, slots) for _ in range(slots)
            ]
            for process in residents:
                self.outcome.add(process)
        for job in (job for queue in queues for job in queue.result()):
            self.outcome.add(job)
        self.outcome.seconds += self.seconds

    def run(self) -> Outcome:
        if self.way == ALONE:
            for number in range(2):
                self.together([self.service(number)], 0)
            self.together([self.notebook()], 0)
            self.together([], self.mix.jobs_at_once)
        else:
            slots = 1 if self.way == FIXED else self.mix.jobs_at_once
            self.together([self.service(0), self.service(1), self.notebook()], slots)
        self.node.end_tenants()
        return self.outcome


def report(name: str, outcomes: dict[str, Outcome]) -> None:
    print(
        "| Way | Training steps a second | Services' p99 over solo | Out of memory | Steps lost |"
    )
    print("|---|---|---|---|---|")
    for way, each in outcomes.items():
        p99 = "a service failed"
        if len(each.p99) == len(solo := outcomes[ALONE].p99):
            p99 = " and ".join(f"{a / b:.2f}" for a, b in zip(each.p99, solo, strict=True))
        lost = f"{each.lost_steps}" + f", {each.ended} programs ended" * bool(each.ended)
        print(
            f"| {way} | {each.steps / each.seconds:.1f} | {p99} | {each.out_of_memory} | {lost} |"
        )
    rates = [round(each.steps / each.seconds, 1) for each in outcomes.values()]
    print(f'\n```mermaid\nxychart-beta horizontal\n    title "Training steps a second: {name}"')
    print(f"    x-axis {json.dumps(list(outcomes))}\n    bar {rates}\n```\n", flush=True)


@click.command(help=__doc__)
@peer_option
@click.option("--seconds", type=click.FloatRange(15), default=45, help="Of each replay.")
@click.option("--seed", default=1)
@click.argument("mixes", nargs=-1, type=click.Choice(list(MIXES)))
def main(peer: Path | None, seconds: float, seed: int, mixes: tuple[str, ...]) -> None:
    ways = [ALONE, SLICED, *[FIXED] * bool(peer), SUBLET]
    with running_daemon() as node:
        caps.prove(node, peer)
        for name in mixes or MIXES:
            replays = (Replay(node, way, MIXES[name], peer, seconds, seed) for way in ways)
            report(name, {replay.way: replay.run() for replay in replays})


if __name__ == "__main__":
    main()
