"""A private daemon for the demo, and tenants on it."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import click
import pynvml

from sublet.cli.client import ask
from sublet.cli.temporary_daemon import SUBLET, private_environment, temporary_daemon
from sublet.nvidia.nvml import Nvml
from sublet.settings import StateDir
from sublet_statemachine.sizes import GIB


def idle_gpu() -> str | None:
    """A real GPU that nobody is using, since the demo fills it."""
    nvml = Nvml()
    with suppress(pynvml.NVMLError):
        for uuid, gpu in nvml.open().gpus.items():
            # In a container NVML may hide other people's processes, but not their memory.
            is_empty = not nvml.processes(uuid) and nvml.free(uuid) > 0.99 * gpu.capacity
            if is_empty and not gpu.mig and gpu.capacity > 10 * GIB:
                return uuid
    return None


class Program:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process
        self.gpu_size = 0

    def allocate(self, size: int) -> bool:
        return self._ask(str(size))

    def has_its_data(self) -> bool:
        return self._ask("")

    def notice(self) -> str:
        assert self.process.stderr
        return str(self.process.stderr.readline()).strip()

    def _ask(self, line: str) -> bool:
        assert self.process.stdin and self.process.stdout
        print(line, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline().split()
        if not answer:
            raise click.ClickException(f"a program of the demo failed: {self.last_words()}")
        self.gpu_size = int(answer[1])
        return answer[0] == "0"

    def last_words(self) -> str:
        assert self.process.stderr
        return str(self.process.stderr.read()).strip()


class Stage:
    def __init__(self, state: StateDir, uuid: str | None, cleanup: ExitStack) -> None:
        self._state = state
        self._uuid = uuid
        self._cleanup = cleanup

    def gpu(self) -> dict[str, Any]:
        gpus: list[dict[str, Any]] = ask(self._state, "status")["gpus"]
        return next(gpu for gpu in gpus if self._uuid in (None, gpu["uuid"]))

    def start(self, name: str, request: int, limit: int) -> Program:
        terms = [f"--name={name}", f"--request={request}", f"--limit={limit}"]
        place = [f"--state-dir={self._state.root}", f"--gpu={self._uuid or 0}"]
        program = [sys.executable, "-IS", str(Path(__file__).with_name("program.py"))]
        pipe = subprocess.PIPE
        command = [*SUBLET, "exec", *terms, *place, "--", *program]
        process = subprocess.Popen(
            command, env=private_environment(), stdin=pipe, stdout=pipe, stderr=pipe, text=True
        )
        return Program(self._cleanup.enter_context(process))


@contextmanager
def set_stage(uuid: str | None) -> Iterator[Stage]:
    """On that real GPU, or else on a simulated one."""
    with (
        temporary_daemon(None if uuid else "1x16Gi", "--return-delay=0.5") as state,
        ExitStack() as cleanup,
    ):
        if not (status := ask(state, "status"))["gpus"]:
            raise click.ClickException(f"the demo has no GPU: {'; '.join(status['faults'])}")
        yield Stage(state, uuid, cleanup)
