"""A tenant as the daemon knows it, and as it is stored."""

import time
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from sublet.procfs import Identity
from sublet.settings import Engine
from sublet_statemachine.admission import Share
from sublet_statemachine.fraction import Fraction, Mode, OnReclaim
from sublet_statemachine.ledger import Holding, Process
from sublet_statemachine.watchdog import Account

LATELY_SECONDS = 1800


@dataclass(frozen=True)
class Container:
    namespace: str
    pod: str
    pod_uid: str
    name: str
    id: str


@dataclass(frozen=True)
class Subject:
    """Whom a report is about: a tenant, or someone who was refused."""

    name: str
    container: Container | None = None

    @classmethod
    def of(cls, container: Container) -> Self:
        return cls(f"{container.namespace}/{container.pod}/{container.name}", container)


@dataclass(frozen=True)
class Suspended:
    process: Identity
    sizes: dict[str, int]  # by UUID
    since: float  # by the monotonic clock, which a restart of the daemon leaves alone
    in_transit: bool  # only the driver knows how far it has got


@dataclass(eq=False)
class Tenant:
    id: str
    folder: Path
    subject: Subject
    fraction: Fraction
    shares: dict[str, Share]  # by UUID, in the order of the guard's pages
    engine: Engine
    priority: int | None
    anchor: Identity | None = None  # the process that it lives and ends with
    cgroup: str | None = None  # where driver limits are set
    ceilings: dict[str, int] = field(default_factory=dict)  # limits from before a lowering
    suspended: dict[int, Suspended] = field(default_factory=dict)  # by PID

    # These are not stored.
    warnings: tuple[str, ...] = ()  # from its admission
    shrinking_to: int | None = None  # while it spills
    spill_barred_until: float = 0  # after a spill has failed
    suspended_at: list[float] = field(default_factory=list)  # lately

    @property
    def name(self) -> str:
        return self.subject.name

    @property
    def container(self) -> Container | None:
        return self.subject.container

    @property
    def is_mps_client(self) -> bool:
        return self.fraction.mode is Mode.SM_SHARING or self.engine is Engine.NATIVE

    @property
    def enforced_by(self) -> list[str]:
        layers = ["guard", "watchdog"] if self.engine is Engine.GUARD else []
        return [*layers, "driver"] if self.cgroup else layers

    def holding(
        self, uuid: str, processes: tuple[Process, ...], accounts: Collection[Account] = ()
    ) -> Holding:
        """`accounts` are those of its processes that can spill."""
        share = self.shares[uuid]
        ceiling = self.ceilings.get(uuid, share.limit)
        holding = Holding(
            self.id, self.name, share.request, share.limit, ceiling, self.priority, processes
        )
        if self.fraction.on_reclaim is OnReclaim.TERMINATE:
            return holding
        shedding = 0 if self.shrinking_to is None else max(0, holding.kept - self.shrinking_to)
        spillable = sum(account.spillable for account in accounts) - shedding
        suspended = (each for each in self.suspended.values() if not each.in_transit)
        spilled = min(share.limit, sum(account.spilled for account in accounts))
        return replace(
            holding,
            spillable=max(0, spillable) if time.monotonic() > self.spill_barred_until else 0,
            shedding=shedding,
            parked=spilled + sum(each.sizes.get(uuid, 0) for each in suspended),
        )

    def note_suspension(self) -> None:
        now = time.monotonic()
        self.suspended_at = [at for at in self.suspended_at if now - at < LATELY_SECONDS] + [now]

    def to_record(self) -> dict[str, Any]:
        return {
            "subject": self.subject,
            "fraction": self.fraction,
            "shares": self.shares,
            "engine": self.engine,
            "priority": self.priority,
            "anchor": self.anchor,
            "cgroup": self.cgroup,
            "ceilings": self.ceilings,
            "suspended": list(self.suspended.values()),
        }

    @classmethod
    def from_record(cls, folder: Path, record: dict[str, Any]) -> Self:
        subject, fraction = record["subject"], record["fraction"]
        typed = {
            "mode": Mode(fraction["mode"]),
            "on_reclaim": OnReclaim(fraction["on_reclaim"]),
            "devices": tuple(fraction["devices"]),
        }
        return cls(
            id=folder.name,
            folder=folder,
            subject=Subject(
                subject["name"], subject["container"] and Container(**subject["container"])
            ),
            fraction=Fraction(**(fraction | typed)),
            shares={uuid: Share(**share) for uuid, share in record["shares"].items()},
            engine=Engine(record["engine"]),
            priority=record["priority"],
            anchor=record["anchor"] and Identity(**record["anchor"]),
            cgroup=record["cgroup"],
            ceilings=record["ceilings"],
            suspended={
                each["process"]["pid"]: Suspended(**each | {"process": Identity(**each["process"])})
                for each in record["suspended"]
            },
        )
