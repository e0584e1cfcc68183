"""All that `decide` can ask for.

A deed is done to processes, takes time and can fail. Any other action is over at once.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from sublet_statemachine.fraction import OnReclaim
from sublet_statemachine.lives import Change
from sublet_statemachine.usage import Gpu, Holding
from sublet_statemachine.victims import Choice, Victim


@dataclass(frozen=True)
class Claim:
    id: str
    tenant: str
    gpu: str
    size: int
    opened_at: float
    deadline: float
    asked_at: float  # the last time, since a guard asks again when its retry has failed
    retries: int = 0
    retrying: bool = False  # the guard is trying right now, so the memory may be taken already
    closed_at: float | None = None
    waiting_since: float | None = None  # since it last asked
    headroom: int | None = None  # to leave free if borrowers can give it; fixed once it has waited

    # These are for the room that parked memory needs to return.
    returning: int | None = None  # the PID
    margin: int = 0  # must be free besides
    is_entitled: bool = True  # it is within the request, so borrowers make way


@dataclass(frozen=True)
class ForClaim:
    claim: str
    victim: Victim


@dataclass(frozen=True)
class OverLimit:
    gpu: Gpu
    holding: Holding


@dataclass(frozen=True)
class NotResumed:
    why: str
    outcome: str


@dataclass(frozen=True)
class Deed:
    change: ClassVar[Change | None]
    tenant: str
    pids: tuple[int, ...]


@dataclass(frozen=True)
class Trim(Deed):
    """Has pools give back what they hold unused."""

    change = None
    claim: str
    gpu: str
    deadline: float


@dataclass(frozen=True)
class Spill(Deed):
    change = Change.MOVE_OUT
    cause: ForClaim
    gpu: str
    sizes: Mapping[int, int]  # to move, by PID
    keeps: Mapping[int, int]  # what each then has on the GPU
    deadline: float


@dataclass(frozen=True)
class Suspend(Deed):
    """A guard holds its process and moves what it can. The driver's checkpoint takes the rest."""

    change = Change.MOVE_OUT
    cause: ForClaim
    held: tuple[int, ...]  # those whose guards are asked
    keeps_contexts: bool  # what the guards move is enough
    # For all of them, which can grow until they stand still. A checkpoint is charged to its cgroup.
    host_room: int
    checkpoint_room: int
    hold_deadline: float
    deadline: float


@dataclass(frozen=True)
class Terminate(Deed):
    change = Change.END
    cause: ForClaim | OverLimit | NotResumed


@dataclass(frozen=True)
class Return(Deed):
    """Of spilled memory."""

    change = Change.BRING_BACK
    gpu: str
    size: int
    grows_to: int
    deadline: float


@dataclass(frozen=True)
class Resume(Deed):
    change = Change.BRING_BACK
    sizes: Mapping[str, int]  # by GPU
    deadline: float


@dataclass(frozen=True)
class Settle(Resume):
    """Finishes or undoes what an earlier daemon left half done, which may be a resume."""


@dataclass(frozen=True)
class Swap(Deed):
    """Brings back spilled memory that has turned hot, in exchange for as much that is cold."""

    change = None
    gpu: str
    size: int
    deadline: float


@dataclass(frozen=True)
class Conclude:
    """A deed is over, and the figures show what it did."""

    deed: Deed
    error: str | None
    is_excused: bool = False  # so the error does not move the tenant down the ladder


@dataclass(frozen=True)
class Open:
    claim: Claim


@dataclass(frozen=True)
class Wait:
    claim: Claim
    headroom: int


@dataclass(frozen=True)
class Retry:
    claim: Claim


@dataclass(frozen=True)
class Deny:
    claim: Claim
    reason: str
    breaks_guarantee: bool
    choice: Choice | None = None


@dataclass(frozen=True)
class Close:
    """Ends a claim that `decide` opened."""

    claim: Claim
    is_served: bool


@dataclass(frozen=True)
class Reclaim:
    """Says who was chosen. The deeds follow."""

    claim: Claim
    shortfall: int
    choice: Choice


@dataclass(frozen=True)
class Skip:
    """A step of the ladder that a victim asked for, and cannot have."""

    cause: ForClaim
    step: OnReclaim
    why: str


@dataclass(frozen=True)
class Withhold:
    """A deed that is only reported, since the daemon is paused."""

    deed: Spill | Suspend | Terminate


@dataclass(frozen=True)
class Tighten:
    """A tenant has come under its lowered limit, and is held to it from now on."""

    tenant: str
    gpu: str


type Action = (
    Deed | Conclude | Open | Wait | Retry | Deny | Close | Reclaim | Skip | Withhold | Tighten
)
