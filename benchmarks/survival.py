"""Ordinary borrowers through a reclaim and a return. borrowers.py runs this."""

import os
import subprocess
import sys
import time
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness import GIB, KERNELS, MIB

from support import eventually

PROGRAM = [sys.executable, str(Path(__file__).with_name("borrower_programs.py"))]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
REQUEST, LIMIT, TAKEN = GIB, 32 * GIB, 8 * GIB
WINDOW_SECONDS = 1.2
SMALL_KERNEL = (33, 20_000)
# XLA would otherwise pick its kernels by timing them, and so differ from run to run when bare too.
REPEATABLE = {"XLA_FLAGS": "--xla_gpu_autotune_level=0"}


@dataclass(frozen=True)
class Case:
    program: str
    variables: dict[str, str] = field(default_factory=dict)
    options: tuple[str, ...] = ()
    taken: int = TAKEN


def allocator(setting: str) -> dict[str, str]:
    return {"PYTORCH_CUDA_ALLOC_CONF": setting}


CASES = {
    "pytorch": Case("training"),
    "expandable": Case("training-after-a-peak", allocator("expandable_segments:True")),
    "async": Case("training", allocator("backend:cudaMallocAsync")),
    "graphs": Case("graphs"),
    "jax": Case("jax"),
    "cupy": Case("cupy"),
    "pair": Case("pair"),
    "nothing-idle": Case("training-with-nothing-idle", taken=GIB // 2),
    "suspended-jax": Case("jax", options=("--on-reclaim=suspend",)),
    "mps": Case("training", options=("--mode=sm-sharing",)),
}
SAME_RESULTS = {"training-after-a-peak": "training", "training-with-nothing-idle": "training"}


class Borrower:
    def __init__(self, node: Any, name: str, case: Case) -> None:
        self._node, self.name = node, name
        environment = node.environment | REPEATABLE | case.variables
        command = [*PROGRAM, case.program]
        self.process = node.execute(
            name, REQUEST, LIMIT, case.options, command, env=environment, **PIPES
        )

    def ask(self, line: str) -> list[str]:
        print(line, file=self.process.stdin, flush=True)
        return self.read()

    def read(self) -> list[str]:
        words: list[str] = self.process.stdout.readline().split()
        assert words, f"{self.name} has ended: {self._node.stderr_of(self.name)[-1500:]}"
        return words

    def speed(self) -> float:
        before = self.ask("?")
        time.sleep(WINDOW_SECONDS)
        steps, seconds = (float(b) - float(a) for a, b in zip(before, self.ask("?"), strict=True))
        return steps / seconds

    def stop(self) -> tuple[int, str]:
        steps, digest = int(self.ask("stop")[0]), self.read()[0]
        self.process.wait()
        return steps, digest

    def parked(self) -> int:
        return int(self._node.tenants()[self.name]["parked_bytes"])


def bare_copy_seconds(node: Any) -> float:
    worker = node.outsider().holding(TAKEN)
    worker.load(KERNELS)
    seconds = float(worker.seconds_to_copy_out(TAKEN))
    worker.kill()
    return seconds


def owners_speed(owner: Any) -> float:
    now = time.monotonic()
    return float(owner.kernels_a_second("graph", now + 0.1, now + 0.1 + WINDOW_SECONDS))


def reclaim_from(node: Any, borrower: Borrower, case: Case, copy_seconds: float) -> None:
    """The owner is admitted only a moment before it allocates."""
    assert borrower.ask("") == ["ready"]
    time.sleep(0.5)
    before = borrower.speed()
    others = sum(t["request_bytes"] for t in node.tenants().values())
    modes = [each for each in case.options if each.startswith("--mode")]
    owner = node.tenant("owner", node.part(1) - others - GIB // 4, None, *modes).holding(0)
    owner.load(KERNELS)
    owner.prepare(*SMALL_KERNEL)
    beside = owners_speed(owner) if case.taken < TAKEN else None
    assert owner.plain(node.gpu()["free_bytes"] - 256 * MIB - 8 * MIB) == 0
    began = time.monotonic()
    assert owner.plain(case.taken) == 0
    waited, parked = time.monotonic() - began, eventually(borrower.parked)
    report = f"{borrower.name:14}owner waits {waited:.3f} s for {parked / GIB:.2f} GiB"
    report += f", {waited / copy_seconds:.2f} of the copy" * (case.taken == TAKEN)
    if not node.tenants()[borrower.name]["suspended_pids"]:
        borrower.ask("?")
        report += (
            f"; paused {time.monotonic() - began:.1f} s, speed {borrower.speed() / before:.3f}"
        )
    if beside:
        report += f"; the owner's speed {owners_speed(owner) / beside:.3f}"
    owner.free_all()
    eventually(lambda: not borrower.parked(), 60)
    print(f"{report}; back at {borrower.speed() / before:.3f}", flush=True)
    owner.kill()


def compare(references: dict[str, Any], results: dict[str, tuple[int, str]]) -> bool:
    """Each program runs bare once, as far as its borrowers got."""
    ends: dict[str, set[int]] = defaultdict(set)
    programs = {name: SAME_RESULTS.get(p := CASES[name].program, p) for name in results}
    for name, (steps, _) in results.items():
        ends[programs[name]].add(steps)
    for program, steps in ends.items():
        print(*sorted(steps), file=references[program].stdin, flush=True)
    bare = {
        (program, end): references[program].stdout.readline().strip()
        for program, steps in ends.items()
        for end in sorted(steps)
    }
    equal = {name: bare[programs[name], steps] == got for name, (steps, got) in results.items()}
    print("equal to an undisturbed run, bit for bit:", equal, flush=True)
    return all(equal.values())


def run(node: Any, names: list[str]) -> bool:
    """Each starts one turn early and waits, since importing a framework takes as long as a turn."""
    programs = {SAME_RESULTS.get(CASES[name].program, CASES[name].program) for name in names}
    variables = os.environ | REPEATABLE | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    references = {
        each: subprocess.Popen([*PROGRAM, each], env=variables, **PIPES) for each in programs
    }
    node.commands += references.values()
    names = sorted(names, key=lambda each: each == "mps")  # it needs the GPU to itself
    waiting = {names[0]: Borrower(node, names[0], CASES[names[0]])}
    copy_seconds, results = bare_copy_seconds(node), {}
    print(f"a bare copy of {TAKEN // GIB} GiB to pinned memory: {copy_seconds:.3f} s", flush=True)
    for name, following in zip(names, [*names[1:], "mps"], strict=True):
        if following != "mps":
            waiting[following] = Borrower(node, following, CASES[following])
        eventually(lambda: name in waiting or node.gpu()["state"] == "idle")  # noqa: B023
        borrower = waiting.get(name) or Borrower(node, name, CASES[name])
        try:
            reclaim_from(node, borrower, CASES[name], copy_seconds)
            results[name] = borrower.stop()
        except AssertionError as error:
            print(f"{name} FAILED: {error}", flush=True)
            node.switchboard.workers[-1].kill()
            borrower.process.stdin.close()
            borrower.process.wait(30)
    for notice in node.notices("FellBack"):
        print(notice["message"])
    return compare(references, results) and len(results) == len(names)
