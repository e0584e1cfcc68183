"""Compares variants of one program on a host whose speed drifts.

The variants stay alive and take short turns on one core, in random order, and each turn is compared
with bare's in the same round. The daemon is stopped during the turns that are not sublet's.
"control" is bare again, and shows the noise. Processes differ by chance, so use several groups.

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
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


class Group:
    """One process of each variant. `tenants` has the options of `sublet exec` by variant."""

    def __init__(
        self, node: Any, command: list[str], tenants: dict[str, list[str]], peer: Path | None
    ) -> None:
        self._node = node
        self._tenants = tenants
        outside: dict[str, dict[str, str]] = {"bare": {}, "control": {}}
        if peer:
            outside["peer"] = peer_variables(peer, LIMIT, node.folder)
        self._runners = {
            name: subprocess.Popen(command, env=os.environ | variables, **PIPES)
            for name, variables in outside.items()
        }
        node.commands += self._runners.values()
        for name, options in tenants.items():
            # With so small a request, nearly all of a spill tenant's memory is made to move.
            self._runners[name] = node.execute(name, GIB, LIMIT, options, command, **PIPES)

    def until_ready(self) -> list[str]:
        """Returns the workloads."""
        [workloads] = {runner.stdout.readline().strip() for runner in self._runners.values()}
        for runner in self._runners.values():
            os.sched_setaffinity(runner.pid, {max(os.sched_getaffinity(0))})  # the main thread's
        return list(workloads.split(";"))

    def one_round(self, workload: str) -> dict[str, float]:
        figures = {}
        for name, runner in random.sample(list(self._runners.items()), len(self._runners)):
            is_tenant = name in self._tenants
            self._node.process.send_signal(signal.SIGCONT if is_tenant else signal.SIGSTOP)
            print(workload, file=runner.stdin, flush=True)
            figures[name] = float(runner.stdout.readline())
        self._node.process.send_signal(signal.SIGCONT)
        return figures
