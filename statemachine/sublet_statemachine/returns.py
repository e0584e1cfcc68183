"""When what lies in host memory goes back to its GPU."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from sublet_statemachine.actions import Claim, Close, Deny, Open, Resume, Return
from sublet_statemachine.durations import seconds_for_resume, seconds_to_be_quiet, seconds_to_spill
from sublet_statemachine.lives import Life
from sublet_statemachine.plan import Plan
from sublet_statemachine.sizes import MIB
from sublet_statemachine.usage import FRESH_SECONDS, Usage

LONGEST_REST_DOUBLINGS = 6
CHUNK = 128 * MIB  # the most that a guard moves as one piece
# Less than this is not worth a pause, unless it is guaranteed or all that is left.
SMALLEST_RETURN = 512 * MIB


@dataclass(frozen=True)
class Parked:
    """A suspended process, or what one process has spilled."""

    tenant: str
    priority: int | None
    pid: int
    sizes: Mapping[str, int]  # by GPU
    since: float
    is_whole: bool


def bring_back(plan: Plan) -> None:
    """One process at a time on each GPU: highest priority first, then longest wait."""
    parked = list(_parked(plan))
    claims = list(plan.agenda.claims.values())
    for pid in {claim.returning for claim in claims if claim.returning is not None}:
        own = [claim for claim in claims if claim.returning == pid]
        found = (each for each in parked if each.pid == pid and own[0].gpu in each.sizes)
        _see_through(plan, next(found, None), own)
    taken = {claim.gpu for claim in claims} | plan.arriving().keys()
    begun = {claim.returning for claim in claims}  # a process may have spilled on several GPUs
    for each in sorted(parked, key=lambda each: (-(each.priority or 0), each.since)):
        usages = [usage for gpu in each.sizes if gpu not in taken and (usage := plan.fresh(gpu))]
        if each.pid not in begun and len(usages) == len(each.sizes) and _begin(plan, each, usages):
            taken |= each.sizes.keys()
            begun.add(each.pid)


def _margin(usage: Usage) -> int:
    """A resume that runs out of memory cannot be tried again, so it leaves twice the headroom."""
    return 2 * usage.gpu.headroom


def _parked(plan: Plan) -> Iterator[Parked]:
    suspensions, busy = plan.snapshot.suspensions, {p for deed in plan.deeds for p in deed.pids}
    for each in suspensions:
        if not each.in_transit and each.pid not in busy:
            yield Parked(each.tenant, each.priority, each.pid, each.sizes, each.since, True)
    busy |= {each.pid for each in suspensions}
    for gpu, usage in plan.usages.items():
        for holding in usage.spillers:
            for process in holding.processes:
                pid, account = process.pid, holding.account(process.pid)
                can_return = account.spilled and account.takes_orders and pid not in busy
                if process.life is Life.PARKED and can_return:
                    since = plan.agenda.past(holding.tenant).moved_at.get(pid, 0)
                    sizes = {gpu: account.spilled}
                    yield Parked(holding.tenant, holding.priority, pid, sizes, since, False)


def _begin(plan: Plan, parked: Parked, usages: list[Usage]) -> bool:
    moved_at = plan.agenda.past(parked.tenant).moved_at.get(parked.pid, parked.since)
    if plan.now - moved_at < plan.policy.return_delay:
        return False
    if parked.is_whole:
        return _begin_to_resume(plan, parked, usages)
    [usage], [spilled] = usages, parked.sizes.values()
    unused = usage.holdings[parked.tenant].unused
    owed = spilled if spilled <= unused else unused // CHUNK * CHUNK
    lent = min(spilled, _lendable(plan, parked, usage))
    if lent >= max(owed, min(spilled, SMALLEST_RETURN)):
        _return(plan, parked, lent)
    elif owed and owed <= usage.free - _margin(usage):
        _return(plan, parked, owed)
    elif owed:
        plan.add(Open(_claim(plan, parked, usage.gpu.uuid, owed, margin=0, is_entitled=True)))
    else:
        return False
    return True


def _begin_to_resume(plan: Plan, parked: Parked, usages: list[Usage]) -> bool:
    """Even with room it claims, since all other allocations must be held off first."""
    claims = []
    for usage in usages:
        gpu, size = usage.gpu.uuid, parked.sizes[usage.gpu.uuid]
        is_entitled = size <= usage.holdings[parked.tenant].unused
        if not is_entitled and size > _lendable(plan, parked, usage):
            return False
        claims.append(_claim(plan, parked, gpu, size, _margin(usage), is_entitled))
    if not claims:  # it held nothing by the time it was locked
        _return(plan, parked, 0)
    plan.add(*map(Open, claims))
    return True


def _lendable(plan: Plan, parked: Parked, usage: Usage) -> int:
    """Nothing borrowed returns to a GPU that has just seen a claim.

    The rest doubles with each suspension, so that an owner who allocates now and then does not
    make a borrower flap.
    """
    agenda = plan.agenda
    times = max(1, len(agenda.past(parked.tenant).suspended_at)) if parked.is_whole else 1
    rest = plan.policy.return_delay * 2 ** min(times - 1, LONGEST_REST_DOUBLINGS)
    claimed_at = agenda.claimed_at.get(usage.gpu.uuid, agenda.started_at)
    return usage.free - _margin(usage) if plan.now - max(parked.since, claimed_at) >= rest else 0


def _claim(
    plan: Plan, parked: Parked, gpu: str, size: int, margin: int, is_entitled: bool
) -> Claim:
    return Claim(
        id=f"{parked.pid} to {gpu} at {plan.now}",
        tenant=parked.tenant,
        gpu=gpu,
        size=size,
        opened_at=plan.now,
        deadline=plan.now + plan.policy.claim_seconds,
        asked_at=plan.now,
        returning=parked.pid,
        margin=margin,
        is_entitled=is_entitled,
    )


def _see_through(plan: Plan, parked: Parked | None, claims: list[Claim]) -> None:
    """The claims of one process stand or fall together."""
    ended = {action.claim.id for action in plan.actions if isinstance(action, Deny | Close)}
    standing = [claim for claim in claims if claim.id not in ended]
    is_served = all(claim.id in plan.with_room for claim in claims)
    if not parked or len(standing) < len(claims):
        plan.add(*(Close(claim, is_served=False) for claim in standing))
    elif is_served and all(_is_still(plan, claim) for claim in claims):
        plan.add(*(Close(claim, is_served=True) for claim in claims))
        _return(plan, parked, claims[0].size)
    elif plan.now >= claims[0].deadline:
        plan.add(*(Close(claim, is_served=False) for claim in standing))


def _is_still(plan: Plan, claim: Claim) -> bool:
    """Whether the allocations that began before the GPU was frozen are in the figures."""
    others = (each for each in plan.agenda.claims.values() if each.returning is None)
    if any(each.gpu == claim.gpu for each in others):
        return False
    holdings = plan.usages[claim.gpu].holdings.values()
    in_call = any(holding.account(p.pid).in_call for holding in holdings for p in holding.staying)
    return not in_call or plan.now - claim.opened_at > FRESH_SECONDS


def _return(plan: Plan, parked: Parked, size: int) -> None:
    tenant, pids = parked.tenant, (parked.pid,)
    if parked.is_whole:
        deadline = plan.now + seconds_for_resume(sum(parked.sizes.values()))
        plan.add(Resume(tenant, pids, parked.sizes, deadline))
    else:
        [gpu] = parked.sizes
        deadline = plan.now + seconds_to_be_quiet(is_slowed=True) + seconds_to_spill(size)
        used = plan.usages[gpu].holdings[tenant].process(parked.pid).used
        plan.add(Return(tenant, pids, gpu, size, used + size, deadline))
