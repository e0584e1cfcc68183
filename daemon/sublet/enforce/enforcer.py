"""The loop. Events only wake it: a fresh look at the node is the truth."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Mapping
from functools import partial

from sublet.actions.deeds import Deeds
from sublet.actions.staging import Staging
from sublet.enforce.claims import GuardClaims
from sublet.enforce.narrator import Narrator
from sublet.enforce.turns import Turns
from sublet.enforce.unheard import report_unheard_claims
from sublet.enforce.unheld import UnheldProcesses
from sublet.guard.messages import RETRY
from sublet.node.node import Node
from sublet.node.tenant import Tenant
from sublet.observe.snapshots import Snapshots
from sublet.observe.survey import Survey
from sublet.system.tasks import nap, spawn
from sublet_statemachine.actions import (
    Action,
    Conclude,
    Deed,
    Deny,
    Retry,
    Spill,
    Tighten,
)
from sublet_statemachine.agenda import Agenda, Outcome
from sublet_statemachine.decide import Decision, decide
from sublet_statemachine.host_budget import why_no_overflow
from sublet_statemachine.plan import Plan
from sublet_statemachine.snapshot import Snapshot

log = logging.getLogger(__name__)

HURRIED_SECONDS = 0.002
STALLED_SECONDS = 30  # a turn waits for nothing that has no deadline


class Enforcer:
    def __init__(self, node: Node, survey: Survey, deeds: Deeds, staging: Staging) -> None:
        self._node = node
        self._survey = survey
        self._deeds = deeds
        self._staging = staging
        self._snapshots = Snapshots(node, lambda: staging.ready)
        self._agenda = Agenda(started_at=time.monotonic())
        self._narrator = Narrator(node, self._agenda)
        self._turned_at = time.monotonic()
        seconds = self._snapshots.policy.claim_seconds
        self.claims = GuardClaims(node, self._agenda, self._narrator, seconds)
        self.turns = Turns(node, UnheldProcesses(node, survey, lambda: deeds.mps.pids))
        node.tenants.on_arrival.append(partial(report_unheard_claims, node.reporter))

    @property
    def is_alive(self) -> bool:
        return time.monotonic() - self._turned_at < STALLED_SECONDS

    def snapshot(self) -> Snapshot:
        return self._snapshots.take(self._agenda)

    def why_no_overflow(self, tenant: Tenant, gpu: str, size: int, is_owed: bool) -> str | None:
        plan = Plan(self.snapshot(), time.monotonic())
        return why_no_overflow(plan, tenant.id, gpu, size, is_owed)

    async def run(self) -> None:
        await asyncio.gather(self._enforce(), self.turns.run())

    async def _enforce(self) -> None:
        self._survey.start_glancing()
        looks: Mapping[str, float] = {}
        while True:
            await self._survey.look({**looks, **self._unmeasured()})
            snapshot, now = self.snapshot(), time.monotonic()
            self._agenda.prune(snapshot.usages, self._node.tenants, now)
            decision = decide(snapshot, now)
            self._act(decision, now)
            looks, self._turned_at = decision.looks, now
            await nap(self._node.wake, self._seconds_to_rest(decision, snapshot, now))

    def _unmeasured(self) -> dict[str, float]:
        """The GPUs of claims that have been asked, or asked again, since the last turn."""
        claims = self._agenda.claims.values()
        return {each.gpu: 0 for each in claims if each.asked_at >= self._turned_at}

    def _seconds_to_rest(self, decision: Decision, snapshot: Snapshot, now: float) -> float:
        usages = (snapshot.usages.get(uuid) for uuid in decision.looks)
        is_watching = any(usage and usage.is_fresh(now) for usage in usages)
        if is_watching or any(isinstance(each, Conclude) for each in decision.actions):
            return HURRIED_SECONDS
        # A claim on a GPU that cannot be read has only its deadline to wait for.
        return min(self._survey.seconds_to_rest, 0.05 if decision.looks else 1)

    def _act(self, decision: Decision, now: float) -> None:
        for uuid, gpu in self._node.gpus.items():
            unlent, coming = decision.unlent.get(uuid, 0), decision.coming.get(uuid, 0)
            gpu.page.protect(decision.frozen_until.get(uuid, 0), unlent, coming)
        self._staging.keep_ready(decision.staging, may_grow=not self._agenda.claims)
        for action in decision.actions:
            self._agenda.take(action, now)
            try:
                self._carry_out(action)
            except Exception as error:
                log.exception("%s failed", type(action).__name__)
                if isinstance(action, Deed):
                    self._agenda.finish(action, Outcome(now, repr(error)))

    def _carry_out(self, action: Action) -> None:
        text, tenants = self._narrator.tell(action), self._node.tenants
        match action:
            case Retry(claim):
                self.claims.answer(claim.id, RETRY)
            case Deny(claim):
                self.claims.answer(claim.id, text)
            case Deed(tenant) if tenant in tenants:
                spawn(self._await(action, self._deeds.start(action, tenants[tenant], text)))
            case Deed():
                self._agenda.finish(action, Outcome(time.monotonic(), "the tenant has left"))
            case Conclude(deed, error):
                self._report(deed, error, tenants.get(deed.tenant))
            case Tighten(tenant, gpu):
                tenants.regrant(tenants[tenant], tenants[tenant].grant.without_ceiling(gpu))

    async def _await(self, deed: Deed, doing: Awaitable[Outcome]) -> None:
        outcome = await doing
        self._agenda.finish(deed, outcome)
        self._node.wake.set()
        if not isinstance(deed, Spill):  # for which only the figures can vouch
            self._report(deed, outcome.error, self._node.tenants.get(deed.tenant))

    def _report(self, deed: Deed, error: str | None, tenant: Tenant | None) -> None:
        if (for_survivors := self._narrator.ended(deed, error)) and tenant:
            spawn(self._deeds.teller.tell(tenant, deed.pids, for_survivors))
