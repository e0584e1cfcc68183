"""Who holds what on one GPU at one moment."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from sublet_statemachine.fraction import OnReclaim
from sublet_statemachine.lives import Life
from sublet_statemachine.sizes import MIB

# The driver allocates by itself for code and stacks, and cannot wait for a claim when it does.
MAX_HEADROOM = 256 * MIB
FRESH_SECONDS = 1.0
RETURN_SECONDS = 2.0
# A process that takes longer than this to die is stuck in the driver.
ENDING_SECONDS = 10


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


@dataclass(frozen=True)
class Account:
    """What a process's guard says of it. It can only shift the blame within its own tenant."""

    allocated: int = 0
    in_call: bool = False
    spilled: int = 0
    spillable: int = 0
    spare: int = 0  # host memory that a guard of release 8b330cf has made ready for a spill
    takes_orders: bool = False
    pooled: int = 0  # used or not
    misplaced: int = 0  # spilled, and far hotter than as much that is on the GPU
    held: int = 0  # moved by a suspension


@dataclass(frozen=True)
class Process:
    """One process on one GPU."""

    pid: int
    used: int
    life: Life = Life.RUNNING
    coming: int = 0  # the part of `used` that is about to be free

    @classmethod
    def ending(cls, pid: int, used: int, for_seconds: float = 0) -> Self:
        return cls(pid, used, Life.ENDING, used if for_seconds < ENDING_SECONDS else 0)

    @property
    def kept(self) -> int:
        return 0 if self.life is Life.ENDING else self.used - self.coming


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
    on_reclaim: OnReclaim = OnReclaim.TERMINATE
    # By PID. They may be left out while the tenant borrows nothing, is at rest, and cannot spill.
    accounts: Mapping[int, Account] = field(default_factory=dict)
    parked: int = 0  # in host memory: it counts towards the limit, and not towards the request
    over_since: float | None = None  # since when it has been seen above its ceiling
    first_pid: int | None = None
    is_container: bool = False
    is_mps_client: bool = False
    is_guarded: bool = True  # or else the driver alone holds it to its limit

    @cached_property
    def used(self) -> int:
        return sum(process.used for process in self.processes)

    @cached_property
    def kept(self) -> int:
        return sum(process.kept for process in self.processes)

    @property
    def staying(self) -> list[Process]:
        return [process for process in self.processes if process.kept > 0]

    @property
    def unused(self) -> int:
        return max(0, self.request - self.kept)

    @cached_property
    def coming(self) -> int:
        return sum(process.coming for process in self.processes)

    @cached_property
    def borrowed(self) -> int:
        # What the driver added past the limit was not asked for: it makes nobody a borrower.
        return max(0, min(self.kept, self.ceiling) - self.request)

    @property
    def spillable(self) -> int:
        return sum(map(self.spillable_of, self.processes))

    def spillable_of(self, process: Process) -> int:
        return self.movable_of(process) if self.on_reclaim is OnReclaim.SPILL else 0

    def movable_of(self, process: Process) -> int:
        return max(0, min(process.kept, self.account(process.pid).spillable - process.coming))

    def account(self, pid: int) -> Account:
        return self.accounts.get(pid) or Account()

    def process(self, pid: int) -> Process:
        """One that the driver does not list holds nothing."""
        return next((each for each in self.processes if each.pid == pid), Process(pid, 0))


@dataclass(frozen=True)
class Usage:
    gpu: Gpu
    measured_at: float
    free: int
    holdings: Mapping[str, Holding] = field(default_factory=dict)  # by tenant
    releasing: int = 0  # on its way back from processes that are no tenant's, or no longer listed
    shows_exits: bool = True  # each process was checked for having begun to exit

    def is_fresh(self, now: float) -> bool:
        return now - self.measured_at <= FRESH_SECONDS

    @cached_property
    def borrowed(self) -> int:
        return sum(holding.borrowed for holding in self.holdings.values())

    @cached_property
    def unattributed(self) -> int:
        used = sum(holding.used for holding in self.holdings.values())
        return max(0, self.gpu.capacity - self.free - used)

    @cached_property
    def coming(self) -> int:
        return self.releasing + sum(holding.coming for holding in self.holdings.values())

    @cached_property
    def near_limit(self) -> list[Holding]:
        """Those that are over their limit, or were when it was lowered."""
        return [h for h in self.holdings.values() if h.used > h.limit or h.ceiling > h.limit]

    @cached_property
    def spillers(self) -> list[Holding]:
        """Those whose guards can have memory on the host."""
        return [h for h in self.holdings.values() if h.on_reclaim is not OnReclaim.TERMINATE]


@dataclass(frozen=True)
class Unlisted:
    """Memory in use that the driver lists under no process.

    It jumps when a process leaves the list before its memory is free, or allocates between two
    reads. Counting a recent jump as on its way back keeps a reclaim from taking a victim too many.
    """

    usual: int = 0
    since: float = float("-inf")

    def after(self, unlisted: int, now: float) -> "Unlisted":
        settled = unlisted <= self.usual or now - self.since > RETURN_SECONDS
        return Unlisted(max(0, unlisted), now) if settled else self

    def releasing(self, unlisted: int) -> int:
        return max(0, unlisted - self.usual)
