"""Keeps the open claims, and carries out what the core decides about them."""

import asyncio
import itertools
import math
import time
from dataclasses import dataclass, field, replace

from sublet.card import Card
from sublet.node import Node
from sublet.reclaim_story import ReclaimStory
from sublet.taking import Taker
from sublet.tenant import Tenant
from sublet_statemachine import claims
from sublet_statemachine.claims import Claim, Deny, Reclaim, Retry
from sublet_statemachine.ledger import FRESH_SECONDS

RETRY = "retry"
# The guard gives up at the claim timeout; it should hear the reason before that.
DEADLINE_SHARE = 0.9
SURE_LOOKS = 2  # one alone may have fallen into the middle of somebody's allocation


@dataclass(eq=False)
class OpenClaim:
    claim: Claim
    card: Card
    story: ReclaimStory
    answer: asyncio.Future[str] = field(default_factory=asyncio.Future)
    has_waited: bool = False
    looks: int = 0  # since its last message


class Claims:
    def __init__(self, node: Node, taker: Taker) -> None:
        self._node = node
        self._taker = taker
        self._ids = itertools.count()
        self._open: dict[int, OpenClaim] = {}

    def open(self, tenant: Tenant, card: Card, size: int) -> OpenClaim:
        deadline = time.monotonic() + DEADLINE_SHARE * self._node.settings.claim_timeout
        claim = Claim(next(self._ids), tenant.id, size, deadline)
        story = ReclaimStory(self._node.reporter, tenant, card, size)
        self._open[claim.id] = OpenClaim(claim, card, story)
        self._node.wake.set()
        return self._open[claim.id]

    def ask_again(self, entry: OpenClaim) -> None:
        entry.claim = replace(entry.claim, retries=entry.claim.retries + 1, retrying=False)
        entry.answer, entry.looks = asyncio.Future(), 0
        self._node.wake.set()

    def close(self, entry: OpenClaim, allocated: bool) -> None:
        if not self._open.pop(entry.claim.id, None):
            return
        self._update_hold(entry.card)
        self._node.wake.set()
        if allocated:
            entry.story.served()
        else:
            entry.story.abandoned()

    def are_open(self, card: Card) -> bool:
        return any(entry.card is card for entry in self._open.values())

    def snapshot(self) -> dict[Card, list[Claim]]:
        """Taken before a look, so that no claim is judged on figures older than itself."""
        by_card: dict[Card, list[Claim]] = {}
        for entry in self._open.values():
            by_card.setdefault(entry.card, []).append(entry.claim)
        return by_card

    def awaited(self) -> dict[Card, float]:
        """Where all that can be done is done: the free memory at which a claim could go on."""
        soon = time.monotonic() + FRESH_SECONDS
        levels: dict[Card, float] = {}
        for entry in self._open.values():
            size = math.inf if entry.claim.retrying else entry.claim.size
            level = size if entry.looks >= SURE_LOOKS and entry.claim.deadline > soon else 0
            levels[entry.card] = min(level, levels.get(entry.card, math.inf))
        return {card: level for card, level in levels.items() if level}

    def decide(self, card: Card, snapshot: list[Claim], looked: bool) -> None:
        # One that has been served meanwhile may or may not be in the figures.
        current = [
            claim
            for claim in snapshot
            if claim.retrying or (claim.id in self._open and claim.tenant in card.tenants)
        ]
        ledger, now = card.ledger if looked else None, time.monotonic()
        for decision in claims.decide(ledger, current, now, card.restoring):
            entry = self._open[decision.claim.id]
            match decision:
                case Retry():
                    self._retry(entry)
                case Deny():
                    self._deny(entry, decision)
                case Reclaim():
                    self._reclaim(entry, decision)
        for claim in current:
            if not (waiting := self._open.get(claim.id)):
                continue
            waiting.looks += bool(ledger) and claim.retries == waiting.claim.retries
            if not waiting.claim.retrying:
                waiting.has_waited, card.claimed_at = True, now
                # Soon, so that the actions that were just started come first in the story.
                asyncio.get_running_loop().call_soon(waiting.story.waiting)
        self._update_hold(card)

    def _update_hold(self, card: Card) -> None:
        # Claims that a hold itself brings about must not keep it up.
        waits = any(e.has_waited and e.card is card for e in self._open.values())
        card.page.hold(waits and bool(card.ledger and card.ledger.is_fresh(time.monotonic())))

    def _retry(self, entry: OpenClaim) -> None:
        entry.claim = replace(entry.claim, retrying=True)
        entry.story.retrying()
        entry.answer.set_result(RETRY)

    def _deny(self, entry: OpenClaim, denial: Deny) -> None:
        del self._open[entry.claim.id]
        entry.answer.set_result(entry.story.denied(denial))

    def _reclaim(self, entry: OpenClaim, reclaim: Reclaim) -> None:
        entry.story.chose(reclaim.choice, reclaim.shortfall)
        if self._node.orders.harmless:
            for victim in reclaim.choice.victims:
                entry.story.spared(entry.card.tenants[victim.holding.tenant], victim)
            reason = "sublet is paused or only observing, so nobody was harmed"
            self._deny(entry, Deny(entry.claim, reason, breaks_guarantee=True))
            return
        entry.card.page.hold(True)
        for victim in reclaim.choice.victims:
            self._taker.take(entry.story, entry.card, victim, entry.claim.deadline)
