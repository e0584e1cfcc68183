"""What the soak knows of its tenants by itself, without asking the daemon."""

import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from support import MIB

GPUS = range(4)
CONTEXT = 32 * MIB  # at most
ROUNDING = 64 * MIB  # at most, by a pool or a chunk and the driver's margin
ENDED = None, 810  # a victim in mid-call gets no answer, or first hears from MPS


@dataclass
class Call:
    expression: str
    allowed: tuple
    adds: int = 0  # bytes, if it succeeds
    sent_at: float = field(default_factory=time.monotonic)


@dataclass(eq=False)
class Process:
    worker: object
    tenant: "Tenant" = field(repr=False)
    gpu: int
    blocks: list = field(default_factory=list)  # their sizes
    call: Call | None = None  # that it has not answered yet
    is_suspended: bool = False

    def send(self, expression, allowed=(0,), adds=0):
        self.call = Call(expression, allowed, adds)
        with suppress(ConnectionError):  # it may be the victim of another's call already
            self.worker.send(expression)

    def answer(self):
        try:
            return self.worker.receive()
        except ConnectionError:
            return None
        except AssertionError as error:
            if "is gone" not in str(error) and "error 810" not in str(error):
                raise
            return None


@dataclass(eq=False)
class Tenant:
    name: str
    gpus: list
    mode: str
    request: int
    limit: int
    action: str
    compute: int
    parent: object = field(repr=False)  # holds no memory, so it is never a victim
    processes: list = field(default_factory=list)
    is_vandal: bool = False
    killed_at: float = 0  # one of its processes
    # By GPU, the last time at which it may have been above its request, or below it.
    borrowed_at: dict = field(default_factory=lambda: defaultdict(float), repr=False)
    could_claim_at: dict = field(default_factory=lambda: defaultdict(float), repr=False)

    def on(self, gpu):
        return [process for process in self.processes if process.gpu == gpu]

    def used(self, gpu, rows):
        return sum(rows[gpu].get(process.worker.pid, 0) for process in self.on(gpu))

    def live(self, gpu):
        return sum(sum(process.blocks) for process in self.on(gpu))

    def asked(self, gpu):
        calls = (process.call for process in self.on(gpu) if process.call)
        return sum(call.adds + ROUNDING for call in calls if call.adds)
