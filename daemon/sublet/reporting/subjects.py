"""Whom a report is about."""

from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Container:
    namespace: str
    pod: str
    pod_uid: str
    name: str
    id: str


@dataclass(frozen=True)
class Subject:
    """A tenant, or someone who was refused."""

    name: str
    container: Container | None = None
    user: int | None = None  # the UID that asked for it, outside of Kubernetes

    @classmethod
    def of(cls, container: Container) -> Self:
        return cls(f"{container.namespace}/{container.pod}/{container.name}", container)

    def name_for(self, reader: "Subject") -> str:
        """What a Pod is told, its whole namespace can read. It learns no name from beyond that."""
        own = reader.container
        if own and not (self.container and self.container.namespace == own.namespace):
            return "a tenant outside this namespace"
        return self.name
