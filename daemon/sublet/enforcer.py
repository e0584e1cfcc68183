"""The loop: look at the node, then act on what was seen. Events only make it look sooner."""

import time
from collections.abc import Callable

from sublet.card import Card
from sublet.claims import Claims
from sublet.node import Node
from sublet.survey import Survey
from sublet.tasks import nap
from sublet.watchdog import Watchdog

CLAIM_SECONDS = 0.002


class Enforcer:
    def __init__(self, node: Node, survey: Survey, claims: Claims, watchdog: Watchdog) -> None:
        self._node = node
        self._survey = survey
        self._claims = claims
        self._watchdog = watchdog
        self.looked_at = time.monotonic()
        self.on_ledger: list[Callable[[Card], None]] = []  # a card's processes were listed anew

    async def run(self) -> None:
        self._survey.start_glancing()
        suspects: list[Card] = []
        while True:
            claims = self._claims.snapshot()
            awaited = {c: size for c, size in self._claims.awaited().items() if c not in suspects}
            listed = await self._survey.look([*claims, *suspects], awaited)
            for card in listed:
                if card in suspects:
                    self._watchdog.act(card)
            # The figures that the watchdog acted on do not show its victims leaving yet.
            for card, snapshot in claims.items():
                self._claims.decide(card, snapshot, card in listed and card not in suspects)
            suspects = [c for c in listed if c not in suspects and self._watchdog.suspects(c)]
            for card in listed:
                for listener in self.on_ledger:
                    listener(card)
            self.looked_at = time.monotonic()
            if not suspects:
                hurried = claims and not self._survey.fault
                seconds = CLAIM_SECONDS if hurried else self._survey.seconds_to_rest
                await nap(self._node.wake, seconds)
