"""What a container asks for: by its Pod's annotations, held to what the scheduler placed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from sublet.dra import markers
from sublet.node.node import Node
from sublet_statemachine.annotations import Reading
from sublet_statemachine.fraction import Fraction, RefusedError
from sublet_statemachine.placed import read_placed, spell_out

if TYPE_CHECKING:
    from sublet.sources.first_terms import FirstTerms
    from sublet.sources.reservations import Reservations

_NO_CLAIM = (
    "this node's fractions are placed by the stock scheduler, and this container has no "
    "ResourceClaim; create its Pod anew, with no nodeName, and see that the runtime has CDI on"
)
_NOT_ANNOTATED = "this ResourceClaim was made for an annotated container; write one of your own"


@dataclass(frozen=True)
class Asked:
    reading: Reading
    resource_claim: str | None = None
    was_placed: bool = False  # before any drain that is now in force


@dataclass
class Terms:
    node: Node
    first: "FirstTerms | None" = None
    reservations: "Reservations | None" = None

    def of(self, pod: Any, container: Any) -> Asked:
        try:
            return self._read(pod, container)
        except RefusedError as refusal:
            return Asked(Reading(refusals=(str(refusal),)))

    def spelt_out(
        self, annotations: Mapping[str, str], container: str, claimed: Fraction
    ) -> Mapping[str, str] | None:
        """None if the claim alone has the say. Raises RefusedError."""
        standings = self.node.gpus.standings()
        sizes = (standings[uuid].gpu.capacity for uuid in claimed.devices if uuid in standings)
        contract = self.node.settings.contract
        return spell_out(annotations, container, claimed, min(sizes, default=0), contract)

    def _read(self, pod: Any, container: Any) -> Asked:
        settings, name = self.node.settings, container.name
        if self.reservations and (claim := self.reservations.of_container(container)):
            uid, claimed = claim[0], claim[1].fraction
            if (spelt := self.spelt_out(pod.annotations, name, claimed)) is None:
                if claim[1].needs_annotations:
                    raise RefusedError(_NOT_ANNOTATED)
                return Asked(Reading(claimed), uid, was_placed=True)
            return Asked(read_placed(spelt, name, claimed, settings.contract), uid, was_placed=True)
        if markers.claims_among(container.mounts, settings.state.reservations):
            raise RefusedError("this node no longer serves ResourceClaims; create the Pod anew")
        first = self.first.of_pod(pod.uid) if self.first else {}
        reading = read_placed(pod.annotations, name, first.get(name), settings.contract)
        if self.reservations and reading.fraction and name not in first:
            reading = replace(reading, fraction=None, refusals=(_NO_CLAIM,))
        return Asked(reading, was_placed=bool(first))
