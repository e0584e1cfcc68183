"""Compares variants of one program on a host whose speed drifts.

The variants stay alive and take short turns on one core, in random order, and each turn is compared
with bare's in the same round. "control" is bare again, and shows the noise. Processes differ by
chance, so use several groups.

The program prints its workloads, divided by semicolons. For each line that names one, it runs that
for a moment and prints a figure.
"""

import os
import random
import signal
import subprocess
from pathlib import Path
from typing import Any

from harness import GIB, peer_variables

LIMIT = 32 * GIB
# Under `terminate` a guard only counts, as it does for a tenant that cannot borrow.
TENANTS = {"capped": ["--on-reclaim=terminate"], "borrower": []}
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


class Group:
    """One process of each variant. `tenants` has the options of `sublet exec` by variant."""

    def __init__(
        self, node: Any, command: list[str], tenants: dict[str, list[str]], peer: Path | None
    ) -> None:
        self._node = node
        self._tenants = tenants
        self._runners = {}
        outside: dict[str, dict[str, str]] = {"bare": {}, "control": {}}
        if peer:
            outside["peer"] = peer_variables(peer, LIMIT, node.folder)
        for name in random.sample([*outside, *tenants], len(outside) + len(tenants)):
            if name in tenants:
                node.execute(name, GIB, LIMIT, tenants[name], command, **PIPES)
            else:
                environment = os.environ | outside[name]
                node.commands.append(subprocess.Popen(command, env=environment, **PIPES))
            self._runners[name] = node.commands[-1]

    def until_ready(self) -> list[str]:
        """Returns the workloads."""
        [workloads] = {runner.stdout.readline().strip() for runner in self._runners.values()}
        for runner in self._runners.values():
            os.sched_setaffinity(runner.pid, {max(os.sched_getaffinity(0))})  # the main thread's
        return list(workloads.split(";"))

    def one_round(self, workload: str, with_daemon: bool = False) -> dict[str, float]:
        """`with_daemon` charges all of the daemon's work to the tenants, by stopping it between."""
        figures = {}
        for name, runner in random.sample(list(self._runners.items()), len(self._runners)):
            stopped = with_daemon and name not in self._tenants
            self._node.process.send_signal(signal.SIGSTOP if stopped else signal.SIGCONT)
            print(workload, file=runner.stdin, flush=True)
            figures[name] = float(runner.stdout.readline())
        self._node.process.send_signal(signal.SIGCONT)
        return figures
