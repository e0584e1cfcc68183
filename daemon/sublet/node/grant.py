"""What a tenant was granted."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from sublet.reporting.subjects import Subject
from sublet.settings import Engine
from sublet_statemachine.admission import Share, share_of
from sublet_statemachine.fraction import Fraction, Mode
from sublet_statemachine.usage import Gpu


@dataclass(frozen=True)
class Grant:
    subject: Subject
    fraction: Fraction
    shares: dict[str, Share]  # by UUID, in the order of the guard's pages
    engine: Engine
    priority: int | None
    ceilings: dict[str, int] = field(default_factory=dict)  # limits from before a lowering
    resource_claim: str | None = None  # its UID

    @property
    def is_mps_client(self) -> bool:
        return self.fraction.mode is Mode.SM_SHARING or self.engine is Engine.NATIVE

    def ceiling(self, uuid: str) -> int:
        return self.ceilings.get(uuid, self.shares[uuid].limit)

    def with_limit(self, wanted: Fraction | None, gpus: Mapping[str, Gpu]) -> Self:
        """The request stays what the scheduler placed. With no limit wanted, it is the limit."""
        old = self.fraction
        fraction = replace(
            old,
            limit=max(wanted.limit if wanted else 0, old.request),
            limit_is_portion=wanted.limit_is_portion if wanted else old.request_is_portion,
        )
        if fraction == old:
            return self
        shares = {
            uuid: Share(share.request, max(share_of(fraction, gpus[uuid]).limit, share.request))
            for uuid, share in self.shares.items()
        }
        ceilings = {u: self.ceiling(u) for u, new in shares.items() if self.ceiling(u) > new.limit}
        return replace(self, fraction=fraction, shares=shares, ceilings=ceilings)

    def with_compute_limit(self, limit: int) -> Self:
        old = self.fraction.compute
        compute = replace(old, limit=max(limit, old.request))
        return replace(self, fraction=replace(self.fraction, compute=compute))

    def without_ceiling(self, uuid: str) -> Self:
        return replace(self, ceilings={u: size for u, size in self.ceilings.items() if u != uuid})
