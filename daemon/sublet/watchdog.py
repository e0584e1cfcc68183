"""Ends what got past the guard and over its limit."""

import time
from collections.abc import Iterator
from contextlib import suppress

from sublet.card import Card
from sublet.ending import Ender
from sublet.node import Node
from sublet.reports import Kind, Notice, Story
from sublet.sampler import Member
from sublet.settings import Engine
from sublet.survey import Survey
from sublet.tasks import spawn
from sublet.tenant import Tenant
from sublet_statemachine.ledger import Holding, Process
from sublet_statemachine.sizes import format_size
from sublet_statemachine.watchdog import overstep


class Watchdog:
    def __init__(self, node: Node, survey: Survey, ender: Ender) -> None:
        self._node = node
        self._survey = survey
        self._ender = ender
        self._over_since: dict[str, dict[str, float]] = {}
        self._observed: dict[str, set[str]] = {}

    def suspects(self, card: Card) -> bool:
        """Whether to take a careful look: a process that is exiting can cause a false alarm."""
        over = {tenant.id for tenant, _, _ in self._oversteps(card)}
        observed = self._observed.get(card.gpu.uuid, set()) & over
        self._observed[card.gpu.uuid] = observed if self._node.orders.harmless else set()
        return bool(over - self._observed[card.gpu.uuid])

    def act(self, card: Card) -> None:
        for tenant, holding, culprits in list(self._oversteps(card)):
            story = Story(Kind.WATCHDOG, tenant.subject, card.attributes)
            pids = ", ".join(str(process.pid) for process in culprits)
            facts = (
                f"{tenant.name} held {format_size(holding.kept)} of {card.gpu} with a limit of "
                f"{format_size(holding.limit)}, and process {pids} took memory in a way that the "
                "guard could not refuse"
            )
            story.step("over limit", facts)
            why = (
                f"ended for going over the limit: {facts}. Raise the limit. "
                f"Details: sublet explain {story.id}"
            )
            if not self._node.orders.harmless:
                members = self._survey.members_with(card, culprits)
                self._ender.doom(members)
                spawn(self._end(tenant, members, story, why))
            elif tenant.id not in self._observed.setdefault(card.gpu.uuid, set()):
                self._observed[card.gpu.uuid].add(tenant.id)
                self._report(story, "observed", "WouldEnd", f"would have been {why}")

    async def _end(self, tenant: Tenant, members: list[Member], story: Story, why: str) -> None:
        step = story.step("terminate", f"ended {len(members)} of its processes", tenant.subject)
        fault = await self._ender.end(tenant, members, why)
        step.end, step.attributes["action"] = time.time(), "failed" if fault else "terminate"
        if fault:
            step.text = fault
        self._report(story, "failed" if fault else "ended", "OverLimit", fault or why)

    def _report(self, story: Story, outcome: str, reason: str, text: str) -> None:
        self._node.reporter.notice(Notice(reason, text, story.subject, story.id))
        self._node.reporter.finish(story, outcome, story.steps[0].text)

    def _oversteps(self, card: Card) -> Iterator[tuple[Tenant, Holding, list[Process]]]:
        uuid, now = card.gpu.uuid, time.monotonic()
        if not card.ledger or not card.ledger.is_fresh(now):
            return
        before = self._over_since.get(uuid, {})
        self._over_since[uuid] = since = {}
        for holding in card.ledger.holdings:
            tenant = card.tenants[holding.tenant]
            if holding.kept <= holding.limit and uuid in tenant.ceilings:
                self._lower_ceiling(tenant, uuid)
            if holding.kept <= holding.ceiling or tenant.engine is Engine.NATIVE:
                continue
            since[tenant.id] = before.get(tenant.id, now)
            accounts = self._node.pages[tenant.id].accounts(uuid)
            if culprits := overstep(holding, accounts, now - since[tenant.id]):
                yield tenant, holding, culprits

    def _lower_ceiling(self, tenant: Tenant, uuid: str) -> None:
        """Once a tenant is under a lowered limit, it is held to it."""
        accounts = self._node.pages[tenant.id].accounts(uuid).values()
        allocated = sum(account.allocated for account in accounts)
        if allocated <= tenant.shares[uuid].limit and not any(each.in_call for each in accounts):
            del tenant.ceilings[uuid]
            with suppress(OSError):  # the old record is merely more lenient
                self._node.save(tenant)
