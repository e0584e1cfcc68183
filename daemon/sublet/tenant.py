"""A tenant as the daemon knows it, and as it is stored."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from sublet.procfs import Identity
from sublet.settings import Engine
from sublet_statemachine.admission import Share
from sublet_statemachine.fraction import Fraction, Mode, OnReclaim
from sublet_statemachine.ledger import Holding, Process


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
    warnings: tuple[str, ...] = ()  # from its admission

    @property
    def name(self) -> str:
        return self.subject.name

    @property
    def container(self) -> Container | None:
        return self.subject.container

    @property
    def enforced_by(self) -> list[str]:
        layers = ["guard", "watchdog"] if self.engine is Engine.GUARD else []
        return [*layers, "driver"] if self.cgroup else layers

    def holding(self, uuid: str, processes: tuple[Process, ...]) -> Holding:
        share = self.shares[uuid]
        ceiling = self.ceilings.get(uuid, share.limit)
        return Holding(
            self.id, self.name, share.request, share.limit, ceiling, self.priority, processes
        )

    def to_record(self) -> dict[str, Any]:
        unstored = ("id", "folder", "warnings")
        return {key: value for key, value in asdict(self).items() if key not in unstored}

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
        )
