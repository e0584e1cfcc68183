"""Who holds what on one GPU at one moment."""

from dataclasses import dataclass
from enum import Enum, auto

from sublet_statemachine.sizes import MIB

# The driver allocates by itself for code and stacks, and cannot wait for a claim when it does.
MAX_HEADROOM = 256 * MIB
FRESH_SECONDS = 1.0
RETURN_SECONDS = 2.0


@dataclass(frozen=True)
class Gpu:
    uuid: str
    index: int
    model: str
    total: int
    capacity: int
    mig: bool = False

    @property
    def headroom(self) -> int:
        return min(MAX_HEADROOM, self.capacity // 64)

    def __str__(self) -> str:
        return f"GPU {self.index}"


class Life(Enum):
    RUNNING = auto()
    LEAVING = auto()  # its memory is on the way back
    STUCK = auto()  # it should be gone and is not: count on nothing from it


@dataclass(frozen=True)
class Process:
    pid: int
    used: int
    life: Life = Life.RUNNING


@dataclass(frozen=True)
class Holding:
    """One tenant on one GPU."""

    tenant: str
    name: str
    request: int
    limit: int
    ceiling: int  # above the limit only while the tenant is still over one that was lowered
    priority: int | None
    processes: tuple[Process, ...] = ()
    spillable: int = 0  # can move to host memory while the tenant runs on
    shedding: int = 0  # is on its way there
    parked: int = 0  # is there, spilled or suspended, and no part of `used`

    @property
    def used(self) -> int:
        return sum(process.used for process in self.processes)

    @property
    def running(self) -> list[Process]:
        return [process for process in self.processes if process.life is Life.RUNNING]

    @property
    def kept(self) -> int:
        return sum(process.used for process in self.running) - self.shedding

    @property
    def borrowed(self) -> int:
        # What the driver added past the limit was not asked for: it makes nobody a borrower.
        return max(0, min(self.kept, self.ceiling) - self.request)


@dataclass(frozen=True)
class Ledger:
    gpu: Gpu
    measured_at: float
    free: int
    holdings: tuple[Holding, ...] = ()
    returning: int = 0  # on its way back from processes that the driver no longer lists

    def is_fresh(self, now: float) -> bool:
        return now - self.measured_at <= FRESH_SECONDS

    @property
    def borrowed(self) -> int:
        return sum(holding.borrowed for holding in self.holdings)

    @property
    def unattributed(self) -> int:
        used = sum(holding.used for holding in self.holdings)
        return max(0, self.gpu.capacity - self.free - used)

    @property
    def coming(self) -> int:
        leaving = (p for each in self.holdings for p in each.processes if p.life is Life.LEAVING)
        shedding = sum(holding.shedding for holding in self.holdings)
        return self.returning + shedding + sum(process.used for process in leaving)


@dataclass(frozen=True)
class Unlisted:
    """Memory in use that the driver lists under no process.

    It jumps when a process leaves the list before its memory is free, or allocates between two
    reads. Counting a recent jump as returning keeps a reclaim from taking one victim too many.
    """

    usual: int = 0
    since: float = float("-inf")

    def after(self, unlisted: int, now: float) -> "Unlisted":
        settled = unlisted <= self.usual or now - self.since > RETURN_SECONDS
        return Unlisted(max(0, unlisted), now) if settled else self

    def returning(self, unlisted: int) -> int:
        return max(0, unlisted - self.usual)
