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

    def details(self, story_id: str) -> str:
        """Where its owner can read more. A Pod's owner has no way onto the node."""
        command = f"sublet explain {story_id}"
        if self.container:
            pod = f"-n {self.container.namespace} {self.container.pod}"
            command = f"kubectl sublet explain {pod}, or on the node {command}"
        return f"Details: {command}"
