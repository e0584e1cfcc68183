"""Sees each suspended process through: it runs again, or is ended and told why."""

import asyncio
import time
from contextlib import ExitStack

from sublet.card import Card
from sublet.claims import RETRY, Claims
from sublet.ending import Ender
from sublet.node import Node
from sublet.parking.suspension import Suspension, seconds_allowed
from sublet.procfs import Handle
from sublet.reports import Kind, Notice, Story
from sublet.sampler import Member
from sublet.subprocesses import HelperError
from sublet.survey import Survey
from sublet.tasks import spawn
from sublet.tenant import Suspended, Tenant
from sublet_statemachine.returns import Return, room
from sublet_statemachine.sizes import format_size


class Resumer:
    def __init__(self, node: Node, survey: Survey, claims: Claims, ender: Ender) -> None:
        self._node = node
        self._survey = survey
        self._claims = claims
        self._ender = ender
        self._suspension = Suspension(node)
        node.on_deletion.append(self._deleted)

    def _deleted(self, tenant: Tenant) -> None:
        # A signal handler that touches the GPU would block until the grace period is over.
        for entry in tenant.suspended.values():
            spawn(self._end(tenant, entry, "its Pod was deleted", "deleted"))

    async def settle_all(self) -> None:
        """Finishes or undoes what an earlier daemon left half done."""
        entries = [(t, each) for t in self._node.tenants.values() for each in t.suspended.values()]
        await asyncio.gather(*(self._settle(t, entry) for t, entry in entries if entry.in_transit))

    async def _settle(self, tenant: Tenant, entry: Suspended) -> None:
        with ExitStack() as held:
            self._reserve(held, entry)  # a restore may still be under way
            try:
                await self._suspension.settle(tenant, entry)
            except (HelperError, OSError) as error:
                await self._end(tenant, entry, f"it could not be resumed: {error}", "lost")

    async def expire(self, tenant: Tenant) -> None:
        patience = self._node.settings.suspend_timeout
        for entry in [each for each in tenant.suspended.values() if not each.in_transit]:
            if not Handle.reopen(entry.process):
                self._suspension.forget(tenant, entry)
            elif time.monotonic() - entry.since > patience and not self._node.orders.harmless:
                why = f"its GPU had no room for {patience:g} s; raise the request"
                await self._end(tenant, entry, why, "expired")

    async def resume(self, tenant: Tenant, chosen: Return) -> None:
        entry = tenant.suspended[chosen.parked.pid]
        with ExitStack() as held:
            if chosen.by_claim and not await self._claim(held, tenant, entry):
                await asyncio.sleep(self._node.settings.return_delay)
                return
            cards = self._reserve(held, entry)
            await self._survey.still_look(cards)
            if entry in tenant.suspended.values() and all(_fits(entry, card) for card in cards):
                await self._restore(tenant, entry)
                await self._survey.fresh_look(cards, seconds=1)

    async def _claim(self, held: ExitStack, tenant: Tenant, entry: Suspended) -> bool:
        for uuid, size in entry.sizes.items():
            card = self._node.cards[uuid]
            claim = self._claims.open(tenant, card, size + 2 * card.gpu.headroom)
            held.callback(self._claims.close, claim, allocated=True)
            if await claim.answer != RETRY:
                return False
        return True

    def _reserve(self, held: ExitStack, entry: Suspended) -> list[Card]:
        cards = [card for uuid, card in self._node.cards.items() if uuid in entry.sizes]
        for card in cards:
            held.enter_context(card.reserving(entry.sizes[card.gpu.uuid], seconds_allowed(entry)))
        return cards

    async def _restore(self, tenant: Tenant, entry: Suspended) -> None:
        story, size = Story(Kind.RETURN, tenant.subject), format_size(sum(entry.sizes.values()))
        try:
            await self._suspension.restore(tenant, entry)
        except HelperError as error:
            await self._end(tenant, entry, f"it could not be resumed: {error}", "lost")
            return
        waited = time.monotonic() - entry.since
        text = f"{tenant.name} runs again with its {size}, after {waited:.0f} s suspended"
        self._node.reporter.finish(story, "resumed", text)
        self._node.reporter.notice(Notice("Resumed", text, story.subject, story.id, warning=False))

    async def _end(self, tenant: Tenant, entry: Suspended, why: str, outcome: str) -> None:
        if process := Handle.reopen(entry.process):
            story, text = Story(Kind.RETURN, tenant.subject), f"ended while suspended: {why}"
            step = story.step("terminate", text, tenant.subject)
            text += f". Details: sublet explain {story.id}"
            fault = await self._ender.end(tenant, [Member(process, tenant.id)], text)
            step.attributes["action"] = "failed" if fault else "terminate"
            self._node.reporter.finish(story, outcome, f"{tenant.name} was {step.text}")
            self._node.reporter.notice(Notice("NotResumed", fault or text, story.subject, story.id))
        self._suspension.forget(tenant, entry)


def _fits(entry: Suspended, card: Card) -> bool:
    ledger, size = card.ledger, entry.sizes[card.gpu.uuid]
    return bool(ledger and ledger.is_fresh(time.monotonic()) and room(ledger) >= size)
