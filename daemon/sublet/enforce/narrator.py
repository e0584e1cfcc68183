"""Puts the core's actions into words, for the log, Events, traces and `sublet explain`."""

import logging
import time
from collections.abc import Callable
from functools import partial

from sublet.enforce.claim_story import ClaimStory
from sublet.node.gpus import attributes_of
from sublet.node.node import Node
from sublet.reporting.reports import Kind, Notice, Story
from sublet.reporting.subjects import Subject
from sublet_statemachine.actions import (
    Action,
    Claim,
    Close,
    Deed,
    Deny,
    ForClaim,
    NotResumed,
    Open,
    OverLimit,
    Reclaim,
    Resume,
    Retry,
    Return,
    Settle,
    Skip,
    Spill,
    Suspend,
    Swap,
    Terminate,
    Trim,
    Wait,
    Withhold,
)
from sublet_statemachine.agenda import Agenda
from sublet_statemachine.fraction import OnReclaim
from sublet_statemachine.sizes import format_size

log = logging.getLogger(__name__)

type Ending = Callable[[str | None], str | None]  # from a deed's error to words for its survivors

_STEPS = {Spill: OnReclaim.SPILL, Suspend: OnReclaim.SUSPEND, Terminate: OnReclaim.TERMINATE}


class Narrator:
    def __init__(self, node: Node, agenda: Agenda) -> None:
        self._node = node
        self._reporter = node.reporter
        self._agenda = agenda
        self._stories: dict[str, ClaimStory] = {}  # by claim
        self._endings: dict[int, Ending] = {}  # by the identity of a deed in flight

    def claimed(self, claim: Claim) -> None:
        # A story outlives its claim for as long as anything is being done for it.
        causes = (getattr(work.deed, "cause", None) for work in self._agenda.work)
        needed = self._agenda.claims.keys() | {c.claim for c in causes if isinstance(c, ForClaim)}
        for over in self._stories.keys() - needed:
            del self._stories[over]
        tenant, gpu = self._node.tenants[claim.tenant], self._node.gpus[claim.gpu].spec
        self._stories[claim.id] = ClaimStory(self._reporter, tenant, gpu, claim.size)

    def closed(self, claim: str, is_served: bool) -> None:
        self._stories[claim].served() if is_served else self._stories[claim].abandoned()

    def tell(self, action: Action) -> str:
        """Returns the words for the processes concerned, if there are any."""
        match action:
            case Open(claim) if claim.is_entitled:
                self.claimed(claim)
            case Wait(claim):
                self._stories[claim.id].waiting()
            case Retry(claim):
                self._stories[claim.id].retrying()
            case Deny(claim) if claim.is_entitled:
                return self._stories[claim.id].denied(action)
            case Close(claim, is_served) if claim.is_entitled:
                self.closed(claim.id, is_served)
            case Reclaim(claim, shortfall, choice):
                self._stories[claim.id].chose(choice, shortfall)
            case Skip(cause, step, why):
                subject = self._subject(cause.victim.holding.tenant)
                self._stories[cause.claim].skipped(step, subject, cause.victim, why)
            case Withhold(deed):
                self._withheld(deed)
            case Deed(tenant) if tenant in self._node.tenants:
                return self._begin(action, self._subject(tenant))
        return ""

    def ended(self, deed: Deed, error: str | None) -> str | None:
        """Only the first call counts. Returns the words for processes that have survived it."""
        ending = self._endings.pop(id(deed), None)
        return ending(error) if ending else None

    def _subject(self, tenant: str) -> Subject:
        return self._node.tenants[tenant].subject

    def _begin(self, deed: Deed, subject: Subject) -> str:
        why = ""
        match deed:
            case Spill(cause=cause) | Suspend(cause=cause) | Terminate(cause=ForClaim() as cause):
                why, ending = self._stories[cause.claim].begin(
                    _STEPS[type(deed)], subject, cause.victim
                )
            case Terminate(cause=OverLimit() as over):
                why, ending = self._over_limit(subject, over, deed.pids)
            case Terminate(cause=NotResumed() as not_resumed):
                why, ending = self._not_resumed(subject, not_resumed)
            case Trim(claim=claim):
                ending = self._stories[claim].trim(subject)
            case Swap(size=size):
                ending = partial(_log_swap, subject, size)
            case Return() | Resume() if not isinstance(deed, Settle):
                ending = self._returning(subject, deed)
            case _:
                return ""
        self._endings[id(deed)] = ending
        return why

    def _withheld(self, deed: Spill | Suspend | Terminate) -> None:
        subject = self._subject(deed.tenant)
        if isinstance(deed.cause, ForClaim):
            self._stories[deed.cause.claim].withheld(_STEPS[type(deed)], subject, deed.cause.victim)
        elif isinstance(deed.cause, OverLimit):
            story, why = _watchdog_story(subject, deed.cause, deed.pids)
            self._finish(
                story, "observed", story.steps[0].text, "WouldEnd", f"would have been {why}"
            )

    def _over_limit(
        self, subject: Subject, cause: OverLimit, pids: tuple[int, ...]
    ) -> tuple[str, Ending]:
        story, why = _watchdog_story(subject, cause, pids)
        step = story.step("terminate", f"ended {len(pids)} of its processes", subject)

        def ending(error: str | None) -> None:
            step.end, step.text = time.time(), error or step.text
            step.attributes["action"] = "failed" if error else "terminate"
            outcome = "failed" if error else "ended"
            self._finish(story, outcome, story.steps[0].text, "OverLimit", error or why)

        return why, ending

    def _not_resumed(self, subject: Subject, cause: NotResumed) -> tuple[str, Ending]:
        story = Story(Kind.RETURN, subject)
        step = story.step("terminate", f"ended while suspended: {cause.why}", subject)
        why = f"{step.text}. {subject.details(story.id)}"

        def ending(error: str | None) -> None:
            step.attributes["action"] = "failed" if error else "terminate"
            summary = f"{subject.name} was {step.text}"
            self._finish(story, cause.outcome, summary, "NotResumed", error or why)

        return why, ending

    def _returning(self, subject: Subject, deed: Return | Resume) -> Ending:
        size = deed.size if isinstance(deed, Return) else sum(deed.sizes.values())
        story = Story(Kind.RETURN, subject, {"bytes": size})
        reason, text = "Returned", f"{subject.name} has {format_size(size)} back on the GPU"
        if isinstance(deed, Resume):
            entry = self._node.tenants[deed.tenant].binding.suspended[deed.pids[0]]
            reason, waited = "Resumed", time.monotonic() - entry.since
            text = f"{subject.name} runs again with its {format_size(size)}"
            text += f", after {waited:.0f} s suspended"

        def ending(error: str | None) -> None:
            if error:
                self._reporter.finish(story, "postponed", f"{subject.name} stays parked: {error}")
            else:
                self._reporter.finish(story, reason.lower(), text)
                self._reporter.notice(Notice(reason, text, subject, story.id, warning=False))

        return ending

    def _finish(self, story: Story, outcome: str, summary: str, reason: str, text: str) -> None:
        self._reporter.finish(story, outcome, summary)
        self._reporter.notice(Notice(reason, text, story.subject, story.id))


def _log_swap(subject: Subject, size: int, error: str | None) -> None:
    """No Event, since a program may bring one about every few seconds."""
    text = (
        f"could not swap hot memory for cold: {error}" if error else "swapped hot memory for cold"
    )
    log.info(text, extra={"fields": {"tenant": subject.name, "bytes": size}})


def _watchdog_story(subject: Subject, cause: OverLimit, pids: tuple[int, ...]) -> tuple[Story, str]:
    story = Story(Kind.WATCHDOG, subject, attributes_of(cause.gpu))
    facts = (
        f"{subject.name} held {format_size(cause.holding.kept)} of {cause.gpu} with a limit of "
        f"{format_size(cause.holding.limit)}, and process {', '.join(map(str, pids))} took memory "
        "in a way that the guard could not refuse"
    )
    story.step("over limit", facts)
    remedy = f"Raise the limit. {subject.details(story.id)}"
    return story, f"ended for going over the limit: {facts}. {remedy}"
