"""Commands that wait for room, and the node as they find it."""

import asyncio
import bisect
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from sublet.node.node import Node
from sublet.system.callers import Caller
from sublet.system.tasks import nap
from sublet_statemachine.allowance import Allowance, Commitment
from sublet_statemachine.fraction import Fraction, RefusedError
from sublet_statemachine.waiting import Review, Vacancies, Wish, review

MOST_PER_USER = 100
REVIEW_SECONDS = 0.25  # for what gives no sign: the end of a drain, or a caller that has left
REJOIN_SECONDS = 1  # after a start, for those who waited for the last daemon
BELIEF_SECONDS = 30


@dataclass(eq=False)
class Waiter[Admitted]:
    name: str
    wish: Wish
    caller: Caller
    since: float  # by the monotonic clock, which a restart of the daemon leaves alone
    admit: Callable[[Fraction], Admitted]
    reason: str = ""
    outcome: asyncio.Future[Admitted] = field(default_factory=asyncio.Future)


class Line[Admitted]:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._waiters: list[Waiter[Admitted]] = []
        self._wake = asyncio.Event()
        self._opens_at = time.monotonic() + REJOIN_SECONDS
        node.tenants.on_departure.append(lambda _: self._wake.set())

    def vacancies(self, users: set[int | None]) -> Vacancies:
        node, commitments = self._node, dict[int, Commitment]()
        for tenant in node.tenants.values() if users - {None} else ():
            if (user := tenant.subject.user) is not None and user in users:
                commitments[user] = commitments.get(user, Commitment()).plus(tenant.fraction)
        usages = {uuid: gpu.usage for uuid, gpu in node.gpus.items() if gpu.usage}
        allowance = Allowance(node.settings.user_request, node.settings.user_compute_request)
        return Vacancies(node.gpus.standings(), usages, allowance, commitments)

    def grant_now(self, wish: Wish) -> Fraction:
        """For a command that does not wait."""
        kept = self._serve()
        return self.vacancies({wish.user}).grant(wish, kept)

    def place_in_line(self, since: float | None) -> float:
        """A caller's word for when it began to wait counts only soon after a restart."""
        now = time.monotonic()
        is_believed = since is not None and now < self._opens_at + BELIEF_SECONDS
        return min(since or 0, now) if is_believed else now

    async def wait(self, waiter: Waiter[Admitted]) -> Admitted:
        self.vacancies(set()).emptied().grant(waiter.wish)
        theirs = sum(each.caller.uid == waiter.caller.uid for each in self._waiters)
        if theirs >= MOST_PER_USER and not waiter.caller.is_operator:
            raise RefusedError(f"one user may have {MOST_PER_USER} commands waiting")
        bisect.insort(self._waiters, waiter, key=lambda each: each.since)
        self._wake.set()
        return await waiter.outcome

    def describe(self) -> list[dict[str, Any]]:
        return [
            {
                "name": each.name,
                "user": each.caller.uid,
                "pid": each.caller.pid,
                "request_bytes": each.wish.fraction.request,
                "reason": each.reason,
            }
            for each in self._waiters
        ]

    async def run(self) -> None:
        while True:
            self._serve()
            await nap(self._wake, REVIEW_SECONDS if self._waiters else 3600)

    def _serve(self) -> set[str]:
        """Admits all who need wait no longer. Returns the GPUs that are kept for the others."""
        for waiter in [each for each in self._waiters if each.caller.has_left()]:
            self._waiters.remove(waiter)
            waiter.outcome.set_exception(ConnectionError("it stopped waiting"))
        while self._waiters:
            verdict = self._review()
            if not verdict.granted:
                return verdict.kept
            if time.monotonic() < self._opens_at:
                return verdict.kept | set(verdict.granted.uuids)
            waiter = self._waiters.pop(len(verdict.reasons))
            try:
                waiter.outcome.set_result(waiter.admit(verdict.granted))
            except RefusedError as refusal:
                waiter.outcome.set_exception(refusal)
        return set()

    def _review(self) -> Review:
        wishes = [each.wish for each in self._waiters]
        verdict = review(wishes, self.vacancies({wish.user for wish in wishes}))
        for waiter, reason in zip(self._waiters, verdict.reasons, strict=False):
            if reason != waiter.reason:
                waiter.reason = reason
                waiter.caller.tell_why_waiting(reason)
        return verdict
