"""Puts a claim's course into words, for the log, Events, the trace and `sublet explain`."""

import time

from sublet.card import Card
from sublet.reports import Kind, Notice, Reporter, Step, Story
from sublet.tenant import Tenant
from sublet_statemachine.claims import Deny
from sublet_statemachine.ledger import Holding
from sublet_statemachine.sizes import format_size
from sublet_statemachine.victims import Choice, Victim


class ReclaimStory:
    def __init__(self, reporter: Reporter, claimant: Tenant, card: Card, size: int) -> None:
        self._reporter = reporter
        self._card = card
        self._claimant = claimant
        self._size = format_size(size)
        self._victims: list[str] = []
        self._open_step: Step | None = None
        self.story = Story(Kind.RECLAIM, claimant.subject, card.attributes | {"bytes": size})
        request = format_size(claimant.shares[card.gpu.uuid].request)
        self.story.step(
            "blocked allocation",
            f"{claimant.name} asked for {self._size} within its request of {request}, and had to "
            f"wait for room on {card.gpu}",
        )

    def chose(self, choice: Choice, shortfall: int | None) -> None:
        text = "all borrowers together would not have been enough"
        if shortfall:
            text = f"{format_size(shortfall)} had to come back"
        step = self.story.step("choose victims", text)
        step.attributes["candidates"] = len(choice.victims) + len(choice.passed_over)
        step.notes += [f"chose {_describe(victim.holding)}" for victim in choice.victims]
        step.notes += [f"spared {_describe(each)}: {why}" for each, why in choice.passed_over]

    def why_ended(self, victim: Victim) -> str:
        holding = victim.holding
        return (
            f"ended to give back borrowed memory: {holding.name} held {format_size(holding.kept)} "
            f"of {self._card.gpu} on a request of {format_size(holding.request)}, and "
            f"{self._claimant.name} needed {self._size} of its own request. Raise the request to "
            f"keep that much. Details: sublet explain {self.story.id}"
        )

    def ending(self, tenant: Tenant, victim: Victim) -> Step:
        pids = ", ".join(str(process.pid) for process in victim.processes)
        text = f"ended process {pids} of {tenant.name}, which held {format_size(victim.frees)}"
        step = self.story.step("terminate", text, tenant.subject)
        step.attributes |= {"action": "terminate", "bytes": victim.frees}
        self._victims.append(tenant.name)
        return step

    def ended(self, tenant: Tenant, victim: Victim, step: Step, fault: str | None) -> None:
        step.end = time.time()
        if fault:
            step.text = f"could not end {tenant.name}: {fault}"
            step.attributes["action"] = "failed"
            self._victims.remove(tenant.name)
        text = step.text if fault else self.why_ended(victim)
        reason = "ReclaimFailed" if fault else "Reclaimed"
        self._reporter.notice(Notice(reason, text, tenant.subject, self.story.id))
        if self.story.end is None:
            self._reporter.progress(self.story)

    def spared(self, tenant: Tenant, victim: Victim) -> None:
        text = f"would have been {self.why_ended(victim)}"
        self.story.step("observe", f"left {tenant.name} alone, being paused", tenant.subject)
        self._reporter.notice(Notice("WouldReclaim", text, tenant.subject, self.story.id))

    def waiting(self) -> None:
        if not self._open_step or self._open_step.name != "wait for memory":
            self._next("wait for memory", "waited for the driver to free the memory")

    def retrying(self) -> None:
        self._next("retry", "the allocation was tried again")

    def served(self) -> None:
        self._close_step()
        waited = f"{(time.time() - self.story.start) * 1000:.0f} ms"
        text = f"{self._claimant.name} got {self._size} of {self._card.gpu} after {waited}"
        if self._victims:
            text += f", taken back from {', '.join(self._victims)}"
            notice = Notice("ClaimServed", text, self.story.subject, self.story.id, warning=False)
            self._reporter.notice(notice)
        self._reporter.finish(self.story, "served", text)

    def denied(self, denial: Deny) -> str:
        self._close_step()
        if denial.choice:
            self.chose(denial.choice, None)
        text = f"{self._claimant.name} could not get {self._size}: {denial.reason}"
        self.story.attributes["guarantee_broken"] = denial.breaks_guarantee
        self._reporter.notice(Notice("ClaimDenied", text, self.story.subject, self.story.id))
        self._reporter.finish(self.story, "denied", text)
        return f"{text}. Details: sublet explain {self.story.id}"

    def abandoned(self) -> None:
        self._close_step()
        text = f"{self._claimant.name} stopped waiting for {self._size} of {self._card.gpu}"
        self._reporter.finish(self.story, "abandoned", text)

    def _next(self, name: str, text: str) -> None:
        self._close_step()
        self._open_step = self.story.step(name, text)

    def _close_step(self) -> None:
        if self._open_step:
            self._open_step.end = time.time()
        self._open_step = None


def _describe(holding: Holding) -> str:
    priority = "unknown" if holding.priority is None else holding.priority
    return (
        f"{holding.name} (uses {format_size(holding.kept)}, request "
        f"{format_size(holding.request)}, priority {priority})"
    )
