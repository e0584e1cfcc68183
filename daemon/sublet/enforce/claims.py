"""The guards' claims: into the agenda, and their answers back."""

import asyncio
import itertools
import time

from sublet.enforce.narrator import Narrator
from sublet.node.node import Node
from sublet.node.tenant import Tenant
from sublet_statemachine.actions import Claim
from sublet_statemachine.agenda import Agenda


class GuardClaims:
    def __init__(self, node: Node, agenda: Agenda, narrator: Narrator, seconds: float) -> None:
        self._node = node
        self._agenda = agenda
        self._narrator = narrator
        self._seconds = seconds
        self._ids = map(str, itertools.count())
        self.answers: dict[str, asyncio.Future[str]] = {}  # by claim

    def open(self, tenant: Tenant, gpu: str, size: int) -> str:
        now = time.monotonic()
        claim = Claim(next(self._ids), tenant.id, gpu, size, now, now + self._seconds, now)
        self._narrator.claimed(claim)
        self._agenda.open(claim)
        self._await_answer(claim.id)
        return claim.id

    def ask_again(self, claim: str) -> None:
        self._agenda.ask_again(claim, time.monotonic())
        self._await_answer(claim)

    def answer(self, claim: str, text: str) -> None:
        if claim in self.answers:  # those of parked memory have no guard waiting
            self.answers[claim].set_result(text)

    def close(self, claim: str, is_served: bool) -> None:
        del self.answers[claim]
        if self._agenda.is_open(claim):
            self._agenda.close(claim, time.monotonic())
            self._narrator.closed(claim, is_served)
            self._node.wake.set()

    def _await_answer(self, claim: str) -> None:
        self.answers[claim] = asyncio.get_running_loop().create_future()
        self._node.wake.set()
