"""A tenant: what it was granted, and how it is bound to processes and files."""

import socket
from dataclasses import dataclass, field
from pathlib import Path

from sublet.guard.pages import TenantPages
from sublet.node.grant import Grant
from sublet.reporting.subjects import Container, Subject
from sublet.settings import Engine
from sublet.system.procfs import Identity
from sublet_statemachine.admission import Share
from sublet_statemachine.fraction import Fraction
from sublet_statemachine.time_use import TimeUse


@dataclass(frozen=True)
class Suspended:
    process: Identity
    sizes: dict[str, int]  # that must go back, by UUID
    since: float  # by the monotonic clock, which a restart of the daemon leaves alone
    in_transit: bool  # only the driver and its guard know how far it has got
    is_held: bool = False  # by its guard
    is_checkpointed: bool = True


@dataclass
class Member:
    """A further container of a ResourceClaim. It takes the first one's place when that leaves."""

    container: Container
    anchor: Identity | None = None
    cgroup: str | None = None


@dataclass
class Binding:
    folder: Path
    pages: TenantPages
    listener: socket.socket
    anchor: Identity | None = None  # the process that it lives and ends with
    cgroup: str | None = None  # where driver limits are set
    stderr: tuple[int, int] | None = None  # device and inode of the one that it started with
    suspended: dict[int, Suspended] = field(default_factory=dict)  # by PID
    is_deleted: bool = False  # its Pod is
    termination_log: str | None = None  # the runtime tells each daemon anew
    time: dict[str, TimeUse] = field(default_factory=dict)  # by UUID, where tenants take turns
    members: dict[str, Member] = field(default_factory=dict)  # by container ID

    def checkpoint_lock(self, pid: int) -> Path:
        return self.folder / f"checkpoint-{pid}"


@dataclass(eq=False)
class Tenant:
    id: str
    grant: Grant
    binding: Binding

    @property
    def subject(self) -> Subject:
        return self.grant.subject

    @property
    def name(self) -> str:
        return self.grant.subject.name

    @property
    def container(self) -> Container | None:
        return self.grant.subject.container

    @property
    def containers(self) -> list[Container]:
        others = [member.container for member in self.binding.members.values()]
        return [self.container, *others] if self.container else []

    @property
    def cgroups(self) -> list[str]:
        """Each container has the whole of the driver's limit. The guard keeps their sum."""
        others = (member.cgroup for member in self.binding.members.values())
        return [cgroup for cgroup in (self.binding.cgroup, *others) if cgroup]

    @property
    def fraction(self) -> Fraction:
        return self.grant.fraction

    @property
    def shares(self) -> dict[str, Share]:
        return self.grant.shares

    @property
    def enforced_by(self) -> list[str]:
        layers = ["guard", "watchdog"] if self.grant.engine is Engine.GUARD else []
        return [*layers, "driver"] if self.binding.cgroup else layers
