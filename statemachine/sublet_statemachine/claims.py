"""Serves the node's claims: on each GPU in the order they came, and parked memory last."""

from collections import Counter, defaultdict
from collections.abc import Set

from sublet_statemachine.actions import (
    Action,
    Claim,
    Close,
    Conclude,
    Deed,
    Deny,
    Reclaim,
    Retry,
    Spill,
    Trim,
    Wait,
    Withhold,
)
from sublet_statemachine.ladder import Ladder, Step
from sublet_statemachine.plan import Plan
from sublet_statemachine.sizes import MIB, format_size
from sublet_statemachine.trims import trim_for
from sublet_statemachine.usage import Usage

MAX_RETRIES = 16
# The driver needs a little more than the size asked for. Each retry that fails widens the guess.
RETRY_MARGIN = 16 * MIB
LARGEST_ROUNDING = 32 * MIB  # the step that a pool grows by


def serve_claims(plan: Plan) -> Plan:
    """A process that goes for one GPU frees its others too, which may spare a victim there."""
    best = _serve(plan.fork(), exempt=set())
    deeds = [deed for deed in best.deeds[len(plan.deeds) :] if not isinstance(deed, Spill | Trim)]
    claimed = {claim.gpu for claim in plan.agenda.claims.values()}
    if any(len(claimed & plan.holdings_of(deed.tenant).keys()) > 1 for deed in deeds):
        everyone = {tenant for usage in plan.usages.values() for tenant in usage.holdings}
        for deed in reversed(best.deeds[len(plan.deeds) :]):
            others = {each.tenant for each in best.deeds[len(plan.deeds) :]} - {deed.tenant}
            trial = _serve(plan.fork(), exempt=everyone - others)
            if _consequences(trial) < _consequences(best):
                best = trial
    return best


def _consequences(plan: Plan) -> set[tuple[type, int | str]]:
    answers = (each for each in plan.actions if isinstance(each, Retry | Deny))
    harm = {(type(deed), pid) for deed in plan.deeds for pid in deed.pids}
    return {*harm, *((type(answer), answer.claim.id) for answer in answers)}


def _serve(plan: Plan, exempt: Set[str]) -> Plan:
    queues: defaultdict[str, list[Claim]] = defaultdict(list)
    for claim in sorted(plan.agenda.claims.values(), key=lambda each: each.returning is not None):
        queues[claim.gpu].append(claim)
    for gpu, claims in queues.items():
        usage = plan.fresh(gpu)
        room = usage and _Room(plan, gpu, [each for each in claims if each.retrying], exempt)
        for claim in (each for each in claims if not each.retrying):
            if usage and claim.tenant not in usage.holdings:
                plan.add(Close(claim, is_served=False))
            elif room and usage and usage.shows_exits and usage.measured_at >= claim.asked_at:
                room.serve(claim)
            elif action := _without_figures(plan, claim, is_stale=not usage):
                plan.add(action)
    return plan


def _without_figures(plan: Plan, claim: Claim, is_stale: bool) -> Action | None:
    """A try harms nobody, and the headroom or a freeze may be all that kept the guard from it."""
    is_due = plan.now >= claim.deadline
    if claim.returning is not None:
        return Close(claim, is_served=False) if is_due or is_stale else None
    may_try = claim.gpu not in plan.arriving()
    if may_try and ((is_stale and not claim.retries) or (is_due and not _is_late(claim))):
        return Retry(claim)
    if is_due and (is_stale or plan.now - claim.asked_at > 1):
        reason = "the driver does not say who holds the GPU's memory, so nobody was harmed"
        return Deny(claim, reason, breaks_guarantee=True)
    return None


def _is_late(claim: Claim) -> bool:
    return claim.asked_at >= claim.deadline


class _Room:
    """What one GPU has left for a claim, after the ones before it."""

    def __init__(self, plan: Plan, gpu: str, being_retried: list[Claim], exempt: Set[str]) -> None:
        self._plan = plan
        self._gpu = gpu
        self._exempt = exempt
        self._promised: Counter[str] = Counter()
        self._set_aside = 0
        arriving, retried = plan.arriving(), Counter[str]()
        self._is_filling = gpu in arriving  # with memory that cannot be a victim's until it is back
        for claim in being_retried:
            retried[claim.tenant] += claim.size
        self._maybe_taken = arriving[gpu] + sum(
            min(size, self._unused(tenant))
            for tenant, size in retried.items()
            if tenant in self._usage.holdings
        )

    @property
    def _usage(self) -> Usage:
        return self._plan.usages[self._gpu]

    # The low figure decides who may retry and the high one who is harmed: both err safely.
    @property
    def _surely_free(self) -> int:
        return self._usage.free - self._set_aside - self._maybe_taken

    @property
    def _soon_free(self) -> int:
        return self._usage.free + self._usage.coming - self._set_aside

    @property
    def _is_spilling(self) -> bool:
        return any(isinstance(each, Spill) and each.gpu == self._gpu for each in self._plan.deeds)

    def _unused(self, tenant: str) -> int:
        """The most that is set aside for a tenant, whatever size it names."""
        return max(0, self._usage.holdings[tenant].unused - self._promised[tenant])

    def serve(self, claim: Claim) -> None:
        fits = claim.size + claim.margin <= self._surely_free
        size = claim.size + (claim.retries * RETRY_MARGIN if fits else 0)
        answer = self._answer(claim, size, fits)
        if isinstance(answer, Deny):
            self._plan.add(answer if claim.is_entitled else Close(claim, is_served=False))
            return
        if isinstance(answer, Retry) and claim.returning is not None:
            self._plan.with_room.add(claim.id)
        elif isinstance(answer, Retry) or claim.waiting_since is None:
            self._plan.add(answer)
        self._set_aside += min(size, self._unused(claim.tenant))
        self._promised[claim.tenant] += claim.size

    def _answer(self, claim: Claim, size: int, fits: bool) -> Retry | Deny | Wait:
        request = self._usage.holdings[claim.tenant].request
        if claim.retries >= MAX_RETRIES:
            return Deny(claim, "the driver keeps refusing it although the memory is free", True)
        if not claim.is_entitled:
            return Retry(claim) if fits else Deny(claim, "there is no room", False)
        if claim.size >= request + LARGEST_ROUNDING:
            return Deny(claim, "that is more than its whole request; raise the request", False)
        headroom = self._headroom_for(claim, size)
        needed = size + claim.margin + headroom
        if needed <= self._surely_free:
            return Retry(claim)
        denial = None
        if self._plan.now >= claim.deadline:
            denial = Deny(claim, "the memory did not come back in time", True)
        elif needed > self._soon_free and not self._is_filling:
            denial = self._reclaim(claim, size, headroom)
        if not denial:
            return Wait(claim, headroom)
        # If only a margin or the headroom is missing, trying harms nobody.
        return Retry(claim) if fits and not (_is_late(claim) and claim.retries) else denial

    def _headroom_for(self, claim: Claim, size: int) -> int:
        """What is to stay free for the driver's own needs, as far as borrowers can give it."""
        usage, headroom = self._usage, claim.headroom
        borrowed = usage.borrowed - usage.holdings[claim.tenant].borrowed
        if headroom is None:
            is_lent = borrowed or usage.coming > usage.releasing
            # Borrowers do not pay for headroom that processes outside of any tenant have taken.
            left = max(usage.free, usage.gpu.headroom - usage.unattributed)
            headroom = min(usage.gpu.headroom, left) if is_lent and not claim.margin else 0
        return max(0, min(headroom, self._soon_free + borrowed - size))

    def _reclaim(self, claim: Claim, size: int, headroom: int) -> Deny | None:
        plan, usage, unused = self._plan, self._usage, self._unused(claim.tenant)
        shortfall = min(size, unused) + claim.margin - self._soon_free
        if shortfall > 0 or claim.size <= unused:  # or it is only borrowing that lacks the room
            shortfall += headroom
        beyond_request = (
            f"only {format_size(unused)} of its request is unused, and what goes beyond "
            f"that is not free on {usage.gpu}; raise the request"
        )
        if unused <= 0 or shortfall <= 0:
            return Deny(claim, beyond_request, False)
        failures = (each.deed for each in plan.actions if isinstance(each, Conclude) and each.error)
        if any(deed.tenant == claim.tenant for deed in failures):
            return None  # until the next turn its request looks freer than it is
        if not plan.policy.harmless and trim_for(plan, claim):
            return None
        choice, steps = Ladder(plan, claim, self._exempt).take(shortfall)
        if not choice.victims and self._is_spilling:
            return None  # whole chunks move, so it may free more than was asked
        if not choice.victims:
            return Deny(claim, _why_uncovered(usage, shortfall), True, choice)
        if self._soon_free + choice.frees < claim.size:
            return Deny(claim, beyond_request, False)
        if plan.policy.harmless:
            plan.add(Reclaim(claim, shortfall, choice), *(Withhold(step.deed) for step in steps))
            return Deny(claim, "sublet is paused or only observing, so nobody was harmed", True)
        due = [step for step in steps if self._may_start(step.deed)]
        if due:
            plan.add(Reclaim(claim, shortfall, choice))
        for step in steps:
            self._take(step, step in due)
        return None

    def _may_start(self, deed: Deed) -> bool:
        holding = self._usage.holdings[deed.tenant]
        return all(self._plan.may_start(deed, holding.process(pid).life) for pid in deed.pids)

    def _take(self, step: Step, is_due: bool) -> None:
        if is_due:
            self._plan.add(*step.skipped, step.deed)
        else:  # the right victim is busy for a moment, which is no reason to harm another
            self._plan.count_on(step.deed)


def _why_uncovered(usage: Usage, shortfall: int) -> str:
    return (
        f"{usage.gpu} is {format_size(shortfall)} short and only {format_size(usage.borrowed)} is "
        f"borrowed, so nobody was harmed; {format_size(usage.unattributed)} is held outside "
        "of any tenant: stop what holds it, or lower the requests on this GPU"
    )
