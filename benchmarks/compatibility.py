"""Runs programs bare and as default borrowers with a reclaim in their middle, and compares them.

LIST has a shell command on each line. Each runs bare twice, and the numbers that differ between
those two runs, such as timings, are left out of the comparison. It exits 1 if a program differs.
"""

import re
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import click
from harness import MIB, running_daemon

from support import OK, eventually

NUMBER = re.compile(r"\d+(?:\.\d+)?(?:e[-+]?\d+)?")
SMALLEST_LOAN = 64 * MIB


@dataclass(frozen=True)
class Run:
    status: int
    lines: list[str]
    seconds: float


def finish(process: subprocess.Popen[bytes], output: IO[bytes], began: float) -> Run:
    status = process.wait()
    output.seek(0)
    lines = output.read().decode(errors="replace").splitlines()
    return Run(status, lines, time.monotonic() - began)


def run_bare(node: Any, command: list[str]) -> Run:
    with TemporaryFile() as output:
        began, variables = time.monotonic(), node.outside_environment()
        return finish(subprocess.Popen(command, stdout=output, env=variables), output, began)


def is_idle_since(node: Any, log_start: int) -> bool:
    """The log lags, and this is the last line that a set of tenants causes."""
    return "draining to idle" in node.log_text()[log_start:]


def run_as_borrower(node: Any, command: list[str], middle: float) -> tuple[Run, str]:
    """Its request holds only a context. The owner takes half of the rest, and lets go at once."""
    log_start = len(node.log_text())
    probe = node.tenant("probe", node.part(0.1)).holding(0)
    request = eventually(lambda: node.tenants()["probe"]["used_bytes"]) + 32 * MIB
    probe.kill()
    eventually(lambda: is_idle_since(node, log_start))
    log_start = len(node.log_text())
    owner = node.tenant("owner", node.part(1) - request).holding(0)
    reclaim = "it never borrowed"
    with TemporaryFile() as output:
        began, limit = time.monotonic(), node.part(0.5)
        process = node.execute("borrower", request, limit, [], command, stdout=output)
        time.sleep(middle)
        while process.poll() is None:
            gpu = node.gpu()
            if gpu["borrowed_bytes"] >= SMALLEST_LOAN:
                assert owner.plain(gpu["free_bytes"] + gpu["borrowed_bytes"] // 2) == OK
                owner.free_all()
                reclaim = "trimmed"
                break
            time.sleep(0.005)
        run = finish(process, output, began)
    node.end_tenants()
    eventually(lambda: is_idle_since(node, log_start))
    deeds = re.findall(r'"reason": "(Spilled|Suspended|Reclaimed)"', node.log_text()[log_start:])
    return run, " and ".join(dict.fromkeys(deeds)).lower() or reclaim


def difference(first: Run, second: Run, borrower: Run) -> str | None:
    if borrower.status != first.status:
        return f"it exited with {borrower.status}"
    if len(borrower.lines) != len(first.lines):
        return f"it printed {len(borrower.lines)} lines, and {len(first.lines)} when bare"
    for bare, again, line in zip(first.lines, second.lines, borrower.lines, strict=True):
        figures = zip(*map(NUMBER.findall, (bare, again, line)), strict=False)
        is_alike = NUMBER.split(bare) == NUMBER.split(line)
        if not is_alike or any(a == b != c for a, b, c in figures):
            return f"it printed {line!r}, and {bare!r} when bare"
    return None


def verdict(node: Any, line: str) -> tuple[bool, str]:
    command = ["sh", "-c", line]
    first, second = run_bare(node, command), run_bare(node, command)
    if first.status or second.status:
        return False, f"NOT COMPARED: it fails when bare, with {first.status or second.status}"
    if [*map(NUMBER.split, first.lines)] != [*map(NUMBER.split, second.lines)]:
        return False, "NOT COMPARED: its words differ between two bare runs"
    borrower, reclaim = run_as_borrower(node, command, second.seconds / 2)
    if why := difference(first, second, borrower):
        return False, f"DIFFERS ({reclaim}): {why}"
    return True, f"the same ({reclaim})"


@click.command(help=__doc__)
@click.option("--simulate", metavar="1x80Gi")
@click.argument("listed", metavar="LIST", type=click.Path(exists=True, path_type=Path))
def main(simulate: str | None, listed: Path) -> None:
    lines = [line.strip() for line in listed.read_text().splitlines()]
    verdicts = []
    with running_daemon(simulate) as node:
        for line in (line for line in lines if line and not line.startswith("#")):
            is_same, words = verdict(node, line)
            verdicts.append(is_same)
            print(f"{line}: {words}", flush=True)
    raise SystemExit(not all(verdicts))


if __name__ == "__main__":
    main()
