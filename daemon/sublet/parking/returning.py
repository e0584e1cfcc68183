"""The loop that brings parked memory back when its GPU has room."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress

from sublet.claims import Claims
from sublet.node import Node
from sublet.parking.preparing import prepare
from sublet.parking.resuming import Resumer
from sublet.parking.spilling import QUIET_SECONDS, SpillError, seconds_to_spill
from sublet.reports import Kind, Notice, Story
from sublet.survey import Survey
from sublet.taking import Taker
from sublet.tasks import nap
from sublet.tenant import Tenant
from sublet_statemachine.fraction import OnReclaim
from sublet_statemachine.ledger import Ledger
from sublet_statemachine.returns import Parked, Return, next_return, spills_to_expect
from sublet_statemachine.sizes import format_size

POLL_SECONDS = 0.2


class Returner:
    def __init__(
        self, node: Node, survey: Survey, claims: Claims, taker: Taker, resumer: Resumer
    ) -> None:
        self._node = node
        self._survey = survey
        self._claims = claims
        self._spilling = taker.spilling
        self._budget = taker.budget
        self._resumer = resumer
        self._wake = asyncio.Event()
        self._spilled_since: dict[tuple[str, int], float] = {}
        node.on_arrival.append(lambda _: self._wake.set())

    async def run(self) -> None:
        await self._node.driver_known.wait()
        await self._resumer.settle_all()
        while True:
            for tenant in self._tenants():
                await self._resumer.expire(tenant)
            await self._return_next()
            if not await self._prepare():
                await nap(self._wake, POLL_SECONDS if self._tenants() else 3600)

    def _tenants(self) -> list[Tenant]:
        tenants = self._node.tenants.values()
        return [each for each in tenants if each.fraction.on_reclaim is not OnReclaim.TERMINATE]

    def _ledgers_at_rest(self, tenants: list[Tenant]) -> dict[str, Ledger]:
        cards = {card for tenant in tenants for card in self._node.cards_of(tenant)}
        return {c.gpu.uuid: c.ledger for c in cards if c.ledger and not self._claims.are_open(c)}

    async def _return_next(self) -> None:
        tenants, delay = self._tenants(), self._node.settings.return_delay
        parked, ledgers = list(self._parked(tenants)), self._ledgers_at_rest(tenants)
        claimed_at = {uuid: card.claimed_at for uuid, card in self._node.cards.items()}
        if chosen := next_return(parked, ledgers, claimed_at, delay, time.monotonic()):
            bring_back = self._unspill if chosen.parked.divisible else self._resumer.resume
            with suppress(OSError):  # it stays parked until its record can be written
                await bring_back(self._node.tenants[chosen.parked.tenant], chosen)

    def _parked(self, tenants: list[Tenant]) -> Iterator[Parked]:
        before, self._spilled_since = self._spilled_since, {}
        for tenant in tenants:
            whose, times = (tenant.id, tenant.priority), max(1, len(tenant.suspended_at))
            for pid, entry in tenant.suspended.items():
                if not entry.in_transit:
                    yield Parked(*whose, pid, entry.since, entry.sizes, False, times)
            for pid, account in self._spilling.accounts(tenant).items():
                if account.spilled and tenant.shrinking_to is None:
                    since = before.get((tenant.id, pid), time.monotonic())
                    self._spilled_since[tenant.id, pid] = since
                    sizes = dict.fromkeys(tenant.shares, account.spilled)
                    yield Parked(*whose, pid, since, sizes, divisible=True)

    async def _unspill(self, tenant: Tenant, chosen: Return) -> None:
        pid, size = chosen.parked.pid, sum(chosen.sizes.values())
        story, reporter = Story(Kind.RETURN, tenant.subject, {"bytes": size}), self._node.reporter
        try:
            seconds = QUIET_SECONDS + seconds_to_spill(size)
            await self._spilling.order(tenant, pid, "return", size, seconds)
        except SpillError as error:
            reporter.finish(story, "postponed", f"{tenant.name} stays spilled for now: {error}")
        else:
            text = f"{tenant.name} has {format_size(size)} back on the GPU"
            reporter.finish(story, "returned", text)
            reporter.notice(Notice("Returned", text, tenant.subject, story.id, warning=False))
        self._spilled_since[tenant.id, pid] = time.monotonic()  # so that others have their turn
        await self._survey.fresh_look(self._node.cards_of(tenant), seconds=1)

    async def _prepare(self) -> bool:
        tenants = [each for each in self._tenants() if each.fraction.on_reclaim is OnReclaim.SPILL]
        ledgers, took_a_step = self._ledgers_at_rest(tenants), False
        expected = {
            t: size for each in ledgers.values() for t, size in spills_to_expect(each).items()
        }
        for tenant in tenants:
            if tenant.shares.keys() <= ledgers.keys():
                wanted = expected.get(tenant.id, 0)
                took_a_step |= await prepare(tenant, wanted, self._spilling, self._budget)
        return took_a_step
