"""The open claims, the deeds in flight, and what went wrong lately.

It is all that one turn leaves for the next. None of it is stored: after a restart the guards claim
again, and the driver and the tenants' records show the rest.
"""

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace

from sublet_statemachine.actions import (
    Action,
    Claim,
    Close,
    Conclude,
    Deed,
    Deny,
    Open,
    OverLimit,
    Retry,
    Spill,
    Suspend,
    Swap,
    Terminate,
    Trim,
    Wait,
    Withhold,
)
from sublet_statemachine.usage import FRESH_SECONDS, Usage

LATELY_SECONDS = 1800


@dataclass(frozen=True)
class Outcome:
    at: float
    error: str | None = None
    stranded: tuple[int, ...] = ()  # processes that the failure has left unable to run
    is_excused: bool = False  # a process ended under the deed, which may still work for the rest


@dataclass(frozen=True)
class Work:
    deed: Deed
    outcome: Outcome | None = None


@dataclass
class Past:
    """What has lately happened to one tenant."""

    failed_at: dict[type[Deed], float] = field(default_factory=dict)
    suspended_at: list[float] = field(default_factory=list)
    moved_at: dict[int, float] = field(default_factory=dict)  # or tried to, by PID
    trimmed_at: dict[str, float] = field(default_factory=dict)  # by GPU
    spilled_at: float = -math.inf
    swapped_at: float = -math.inf
    reported_over: dict[str, float | None] = field(default_factory=dict)  # `over_since`, by GPU


@dataclass
class Agenda:
    started_at: float
    claims: dict[str, Claim] = field(default_factory=dict)  # in the order they came
    work: list[Work] = field(default_factory=list)
    claimed_at: dict[str, float] = field(default_factory=dict)  # when one last waited, by GPU
    pasts: dict[str, Past] = field(default_factory=dict)

    def past(self, tenant: str) -> Past:
        return self.pasts.get(tenant) or Past()

    def is_open(self, claim: str) -> bool:
        return claim in self.claims and self.claims[claim].closed_at is None

    def open(self, claim: Claim) -> None:
        self.claims[claim.id] = claim

    def ask_again(self, claim: str, now: float) -> None:
        retries = self.claims[claim].retries + 1
        self.claims[claim] = replace(
            self.claims[claim], asked_at=now, retries=retries, retrying=False, waiting_since=None
        )

    def close(self, claim_id: str, now: float) -> None:
        """One that may have taken its memory is kept until the figures show that."""
        claim = self.claims[claim_id]
        if claim.headroom is not None and claim.is_entitled:
            self.claimed_at[claim.gpu] = now
        if claim.returning is not None:
            self._past_of(claim.tenant).moved_at[claim.returning] = now
        if claim.retrying:
            self.claims[claim_id] = replace(claim, closed_at=now)
        else:
            del self.claims[claim_id]

    def finish(self, deed: Deed, outcome: Outcome) -> None:
        self.work = [Work(deed, outcome) if each.deed is deed else each for each in self.work]

    def take(self, action: Action, now: float) -> None:
        """Call it for each action that `decide` returns, in order."""
        match action:
            case Deed():
                self.work.append(Work(action))
            case Conclude(deed, error, is_excused):
                self.work = [each for each in self.work if each.deed is not deed]
                self._remember(deed, bool(error) and not is_excused, now)
            case Open(claim):
                self.open(claim)
            case Wait(claim, headroom):
                self.claims[claim.id] = replace(claim, waiting_since=now, headroom=headroom)
            case Retry(claim):
                self.claims[claim.id] = replace(claim, retrying=True)
            case Deny(claim) | Close(claim):
                self.close(claim.id, now)
            case Withhold(Terminate(cause=OverLimit(gpu, holding))):
                self._past_of(holding.tenant).reported_over[gpu.uuid] = holding.over_since

    def prune(self, usages: Mapping[str, Usage], tenants: Container[str], now: float) -> None:
        for claim in [each for each in self.claims.values() if each.closed_at is not None]:
            measured_at = usages[claim.gpu].measured_at if claim.gpu in usages else now
            if max(measured_at, now - FRESH_SECONDS) > (claim.closed_at or 0):
                del self.claims[claim.id]
        self.pasts = {tenant: past for tenant, past in self.pasts.items() if tenant in tenants}

    def _past_of(self, tenant: str) -> Past:
        return self.pasts.setdefault(tenant, Past())

    def _remember(self, deed: Deed, failed: bool, now: float) -> None:
        past, lately = self._past_of(deed.tenant), now - LATELY_SECONDS
        if failed:
            past.failed_at[type(deed)] = now
        if isinstance(deed, Trim):
            past.trimmed_at[deed.gpu] = now
        if isinstance(deed, Spill):
            past.spilled_at = now
        if isinstance(deed, Swap):
            past.swapped_at = now
        if not deed.change:
            return
        past.moved_at = {pid: at for pid, at in past.moved_at.items() if at > lately}
        past.moved_at |= dict.fromkeys(deed.pids, now)
        if isinstance(deed, Suspend):
            past.suspended_at = [at for at in past.suspended_at if at > lately] + [now]
