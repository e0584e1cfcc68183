"""Watches this node's Pods."""

from dataclasses import dataclass
from datetime import datetime
from typing import Self

from sublet.kube.api import Api, Json
from sublet.kube.watch import Watch

PODS = "/api/v1/pods"


@dataclass(frozen=True)
class Pod:
    uid: str
    namespace: str
    name: str
    priority: int
    annotations: dict[str, str]
    containers: tuple[str, ...]
    deleting: bool
    grace: int = 0  # seconds, once it is being deleted
    gone_by: float = 0  # when that is over, by the API server's clock
    awaited_claims: tuple[str, ...] = ()  # ResourceClaims made for it alone, until it starts

    @classmethod
    def from_json(cls, pod: Json) -> Self:
        metadata, spec = pod["metadata"], pod["spec"]
        containers = [*spec.get("initContainers", ()), *spec["containers"]]
        deletion = metadata.get("deletionTimestamp")
        status = pod.get("status", {})
        claims = status.get("resourceClaimStatuses", ()) if status.get("phase") == "Pending" else ()
        return cls(
            uid=metadata["uid"],
            namespace=metadata["namespace"],
            name=metadata["name"],
            priority=spec.get("priority", 0),
            # The bulk of a Pod's annotations is copies of itself, which none of ours can be.
            annotations={k: v[:4096] for k, v in metadata.get("annotations", {}).items()},
            containers=tuple(container["name"] for container in containers),
            deleting="deletionTimestamp" in metadata,
            grace=metadata.get("deletionGracePeriodSeconds", 0),
            gone_by=datetime.fromisoformat(deletion).timestamp() if deletion else 0,
            awaited_claims=tuple(filter(None, (each.get("resourceClaimName") for each in claims))),
        )


class PodWatch(Watch[Pod]):
    def __init__(self, api: Api, node_name: str) -> None:
        super().__init__(
            api, "Pod", PODS, Pod.from_json, fieldSelector=f"spec.nodeName={node_name}"
        )
        self.pods = self.items
