"""What to do about the claims on one GPU. They are served in the order they came."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sublet_statemachine.ledger import Holding, Ledger, Life
from sublet_statemachine.sizes import MIB, format_size
from sublet_statemachine.victims import Choice, Victim, choose

MAX_RETRIES = 16
# The driver needs a little more than the size asked for. Each retry that fails widens the guess.
RETRY_MARGIN = 16 * MIB
LARGEST_ROUNDING = 32 * MIB  # the step that a pool grows by


@dataclass(frozen=True)
class Claim:
    id: int
    tenant: str
    size: int
    deadline: float
    retries: int = 0
    retrying: bool = False  # the guard is trying right now, so the memory may be taken already


@dataclass(frozen=True)
class Retry:
    claim: Claim


@dataclass(frozen=True)
class Deny:
    claim: Claim
    reason: str
    breaks_guarantee: bool
    choice: Choice | None = None


@dataclass(frozen=True)
class Reclaim:
    claim: Claim
    shortfall: int
    choice: Choice


Decision = Retry | Deny | Reclaim


def decide(
    ledger: Ledger | None, claims: Sequence[Claim], now: float, restoring: int = 0
) -> list[Decision]:
    """A claim that is not named in the result goes on waiting.

    `restoring` is kept for a suspended process on its way back, which nothing may disturb.
    """
    waiting = [claim for claim in claims if not claim.retrying]
    if ledger is None or not ledger.is_fresh(now):
        reason = "the driver does not say who holds the GPU's memory, so nobody was harmed"
        # The one try harms nobody, and a hold may be all that has kept the allocation waiting.
        due = [claim for claim in waiting if now >= claim.deadline]
        return [Deny(claim, reason, True) if claim.retries else Retry(claim) for claim in due]
    books = _Books(ledger, [claim for claim in claims if claim.retrying], restoring)
    return [decision for claim in waiting if (decision := books.decide(claim, now))]


class _Books:
    """What is left for a claim after the ones before it."""

    def __init__(self, ledger: Ledger, being_retried: Sequence[Claim], restoring: int) -> None:
        self.is_settled = not restoring
        self.gpu = ledger.gpu
        self.holdings = {holding.tenant: holding for holding in ledger.holdings}
        # The low figure decides who may retry and the high one who is harmed: both err safely.
        self.surely_free = ledger.free - restoring
        self.soon_free = ledger.free + ledger.coming
        self.promised: Counter[str] = Counter()
        self.unattributed = ledger.unattributed
        for tenant in {claim.tenant for claim in being_retried} & self.holdings.keys():
            size = sum(claim.size for claim in being_retried if claim.tenant == tenant)
            self.surely_free -= min(size, self._unused(tenant))

    def _unused(self, tenant: str) -> int:
        """The most that is set aside for a tenant, whatever size it names."""
        holding = self.holdings[tenant]
        return max(0, holding.request - holding.kept - self.promised[tenant])

    def decide(self, claim: Claim, now: float) -> Decision | None:
        if claim.retries >= MAX_RETRIES:
            return Deny(claim, "the driver keeps refusing it although the memory is free", True)
        if claim.size >= self.holdings[claim.tenant].request + LARGEST_ROUNDING:
            return Deny(claim, "that is more than its whole request; raise the request", False)
        fits_now = claim.size <= self.surely_free
        needed = claim.size + (claim.retries * RETRY_MARGIN if fits_now else 0)
        decision: Decision | None = None
        if needed <= self.surely_free:
            decision = Retry(claim)
        elif now >= claim.deadline:
            return Deny(claim, "the memory did not come back in time", True)
        elif needed > self.soon_free and self.is_settled:
            decision = self._reclaim(claim, needed)
            if isinstance(decision, Deny):
                if not fits_now:
                    return decision
                decision = Retry(claim)  # only the margin is missing, and trying harms nobody
        set_aside = min(needed, self._unused(claim.tenant))
        self.surely_free -= set_aside
        self.soon_free -= set_aside
        self.promised[claim.tenant] += claim.size
        return decision

    def _reclaim(self, claim: Claim, needed: int) -> Deny | Reclaim:
        claimant = self.holdings[claim.tenant]
        unused = self._unused(claim.tenant)
        shortfall = min(needed, unused) - self.soon_free
        beyond_request = (
            f"only {format_size(unused)} of its request is unused, and what goes beyond "
            f"that is not free on {self.gpu}; raise the request"
        )
        if unused <= 0 or shortfall <= 0:
            return Deny(claim, beyond_request, False)
        others = [holding for holding in self.holdings.values() if holding is not claimant]
        choice = choose(others, shortfall)
        if not choice.victims:
            return Deny(claim, self._why_uncovered(shortfall), True, choice)
        if self.soon_free + choice.frees < claim.size:
            return Deny(claim, beyond_request, False)
        self.soon_free += choice.frees
        for victim in choice.victims:
            self.holdings[victim.holding.tenant] = _after_giving(victim)
        return Reclaim(claim, shortfall, choice)

    def _why_uncovered(self, shortfall: int) -> str:
        borrowed = sum(holding.borrowed for holding in self.holdings.values())
        return (
            f"{self.gpu} is {format_size(shortfall)} short and only {format_size(borrowed)} is "
            f"borrowed, so nobody was harmed; {format_size(self.unattributed)} is held outside "
            "of any tenant: stop what holds it, or lower the requests on this GPU"
        )


def _after_giving(victim: Victim) -> Holding:
    holding = victim.holding
    processes = tuple(
        replace(process, life=Life.LEAVING) if process in victim.processes else process
        for process in holding.processes
    )
    spillable, shedding = holding.spillable - victim.spill, holding.shedding + victim.spill
    return replace(holding, processes=processes, spillable=spillable, shedding=shedding)
