"""Takes memory back from one victim: by spill, else by suspension, else by termination."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import ExitStack

from sublet.card import Card
from sublet.ending import Ender
from sublet.node import Node
from sublet.parking.budget import Budget, NoRoomError
from sublet.parking.spilling import QUIET_SECONDS, SpillError, Spilling, seconds_to_spill
from sublet.parking.suspension import Suspension, seconds_to_suspend
from sublet.reclaim_story import ReclaimStory
from sublet.reports import Step
from sublet.sampler import Member
from sublet.subprocesses import HelperError
from sublet.survey import Survey
from sublet.tasks import spawn
from sublet.tenant import Tenant
from sublet_statemachine.fraction import OnReclaim
from sublet_statemachine.sizes import MIB, format_size
from sublet_statemachine.victims import Victim

TERMINATE_SECONDS = 2  # kept back from a claim's time, so that it can always be served
BARRED_SECONDS = 30
SPILL_TOLERANCE = 32 * MIB  # the driver may load code meanwhile


class Taker:
    def __init__(self, node: Node, survey: Survey, ender: Ender) -> None:
        self._node = node
        self._survey = survey
        self._ender = ender
        self.budget = Budget(node)
        self.spilling = Spilling(node)
        self._suspension = Suspension(node)

    def take(self, story: ReclaimStory, card: Card, victim: Victim, deadline: float) -> None:
        """From now on the memory counts as coming back."""
        tenant, last_chance = card.tenants[victim.holding.tenant], deadline - TERMINATE_SECONDS
        if victim.spill:
            tenant.shrinking_to = victim.holding.kept - victim.spill
            spawn(self._spill(story, card, tenant, victim, last_chance))
        else:
            members = self._survey.members_with(card, victim.processes)
            self._ender.doom(members)
            spawn(self._suspend_or_end(story, tenant, victim, members, last_chance))

    async def _spill(
        self, story: ReclaimStory, card: Card, tenant: Tenant, victim: Victim, last_chance: float
    ) -> None:
        step = story.begin(OnReclaim.SPILL, tenant, victim)
        try:
            await self._order_spills(tenant, victim.spill, last_chance)
            await self._see_it_gone(story, card, victim)
            await self._survived(story, tenant, victim, step)
        except (SpillError, NoRoomError) as error:
            # The next look finds the claim still open, and this tenant with nothing to spill.
            tenant.spill_barred_until = time.monotonic() + BARRED_SECONDS
            story.failed(tenant, step, str(error))
        finally:
            if tenant.shrinking_to == victim.holding.kept - victim.spill:  # or a later claim's
                tenant.shrinking_to = None
            self._node.outdate(tenant)

    async def _order_spills(self, tenant: Tenant, size: int, last_chance: float) -> None:
        await self.spilling.until_listening(tenant, size)
        parts = list(self._split(tenant, size))
        unprepared = sum(fresh for _, _, fresh in parts)
        expected, left = seconds_to_spill(unprepared), last_chance - time.monotonic()
        _check_time(expected, left)
        seconds = min(left, QUIET_SECONDS + 2 * seconds_to_spill(size))
        with ExitStack() as promises:
            for pid, _, fresh in parts:
                promises.enter_context(self.budget.taking(pid, fresh))
            orders = (
                self.spilling.order(tenant, pid, "spill", part, seconds) for pid, part, _ in parts
            )
            for result in await asyncio.gather(*orders, return_exceptions=True):
                if result:
                    raise result

    def _split(self, tenant: Tenant, size: int) -> Iterator[tuple[int, int, int]]:
        """Each process's part, and how much of that has no host memory ready."""
        accounts = self.spilling.accounts(tenant).items()
        for pid, account in sorted(accounts, key=lambda each: (-each[1].spare, -each[1].spillable)):
            if (part := min(size, account.spillable)) > 0:
                yield pid, part, max(0, part - account.spare)
                size -= part
        if size > 0:
            raise SpillError("too few of its processes take orders")

    async def _see_it_gone(self, story: ReclaimStory, card: Card, victim: Victim) -> None:
        """The guard's word is the tenant's own, so only NVML's counts."""
        await self._survey.fresh_look([card], seconds=1)
        holdings = card.ledger.holdings if card.ledger else ()
        held = sum(h.kept + h.shedding for h in holdings if h.tenant == victim.holding.tenant)
        excess = held - (victim.holding.kept - victim.spill)
        # Once the claim is over, the tenant may have grown again.
        if excess > SPILL_TOLERANCE and not story.is_over:
            raise SpillError(f"the driver still shows {format_size(excess)} of it in use")

    async def _survived(
        self, story: ReclaimStory, tenant: Tenant, victim: Victim, step: Step
    ) -> None:
        story.done(tenant, victim, step)
        pids = [process.pid for process in victim.processes or victim.holding.processes]
        await self._ender.tell(pids, story.why(OnReclaim(step.name), victim))

    async def _suspend_or_end(
        self,
        story: ReclaimStory,
        tenant: Tenant,
        victim: Victim,
        members: list[Member],
        last_chance: float,
    ) -> None:
        wanted = tenant.fraction.on_reclaim
        if wanted is OnReclaim.SPILL and not story.has_tried(OnReclaim.SPILL, tenant):
            why = f"only {format_size(victim.holding.spillable)} of its memory can move"
            if time.monotonic() < tenant.spill_barred_until:
                why = "another spill failed a moment ago"
            story.failed(tenant, story.begin(OnReclaim.SPILL, tenant, victim), why)
        if wanted is not OnReclaim.TERMINATE:
            step = story.begin(OnReclaim.SUSPEND, tenant, victim)
            try:
                await self._suspend(tenant, members, last_chance)
                return await self._survived(story, tenant, victim, step)
            except (HelperError, NoRoomError) as error:
                story.failed(tenant, step, str(error))
            members = [member for member in members if member.handle.pid not in tenant.suspended]
            self._ender.doom(members)
        step = story.begin(OnReclaim.TERMINATE, tenant, victim)
        if fault := await self._ender.end(tenant, members, story.why(OnReclaim.TERMINATE, victim)):
            return story.failed(tenant, step, fault)
        return story.done(tenant, victim, step)

    async def _suspend(self, tenant: Tenant, members: list[Member], last_chance: float) -> None:
        if tenant.is_mps_client:
            raise HelperError("the driver cannot checkpoint a client of MPS")
        sizes = {member: self._survey.sizes_of(member) for member in members}
        left = last_chance - time.monotonic()
        _check_time(seconds_to_suspend(sum(sum(each.values()) for each in sizes.values())), left)
        tenant.note_suspension()
        with ExitStack() as promises:
            for member in members:
                promises.enter_context(
                    self.budget.taking(member.handle.pid, sum(sizes[member].values()))
                )
                member.leave(starting_within=left)
            # One after the other: a call can hang while a peer of its process is locked.
            for member in members:
                seconds = last_chance - time.monotonic()
                await self._suspension.suspend(
                    tenant, member.handle.identity, sizes[member], seconds
                )
        # A look that began earlier would show them as borrowers once more.
        await self._survey.fresh_look(self._node.cards_of(tenant), seconds=1)
        for member in members:
            member.gone_by = None


def _check_time(expected: float, left: float) -> None:
    if expected > left:
        raise NoRoomError(
            f"it would take about {expected:.0f} s, and the claim can wait only "
            f"{max(0, left):.0f}; raise --claim-timeout"
        )
