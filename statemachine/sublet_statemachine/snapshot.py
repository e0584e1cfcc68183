"""The whole node at one moment: all that `decide` may know."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sublet_statemachine.agenda import Agenda
from sublet_statemachine.usage import Usage


@dataclass(frozen=True)
class Suspension:
    """A process that waits with its memory on the host, or may."""

    tenant: str
    priority: int | None
    pid: int
    sizes: Mapping[str, int]  # that must go back, by GPU
    since: float
    in_transit: bool = False  # only the driver knows how far it has got
    is_deleted: bool = False  # its Pod is
    keeps_context: bool = False


@dataclass(frozen=True)
class HostMemory:
    budget: int
    available: int  # staging that lies ready included
    # For each process of a borrower that may be parked: what each of its limited cgroups has left.
    cgroup_rooms: Mapping[int, Mapping[str, int]] = field(default_factory=dict)


@dataclass(frozen=True)
class Policy:
    claim_seconds: float
    return_delay: float
    suspend_timeout: float | None = None
    harmless: bool = False  # deeds that harm are reported, and not done


@dataclass(frozen=True)
class Snapshot:
    usages: Mapping[str, Usage]  # by GPU, as last measured; a lost one is missing
    suspensions: Sequence[Suspension]
    host: HostMemory
    agenda: Agenda
    policy: Policy
