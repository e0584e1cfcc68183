"""What the daemon has to say. The log, Events, traces, metrics and history all subscribe here."""

import logging
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum

from sublet.reporting.subjects import Container, Subject

log = logging.getLogger("sublet")

Attributes = dict[str, str | int | bool]


@dataclass(frozen=True)
class Notice:
    """Something a user should know now: a line of the log, and an Event."""

    reason: str
    message: str
    subject: Subject | None = None  # None is the node
    story: str | None = None
    warning: bool = True


class Kind(StrEnum):
    RECLAIM = "reclaim"
    RETURN = "return"
    WATCHDOG = "watchdog"
    ADMISSION = "admission"
    MODE_CHANGE = "mode change"
    MPS_RESTART = "MPS restart"


@dataclass
class Step:
    name: str
    text: str
    start: float  # wall-clock seconds
    end: float
    subject: Subject | None = None
    attributes: Attributes = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@dataclass
class Story:
    """One thing that happened, step by step. Its ID is that of its trace."""

    kind: Kind
    subject: Subject | None = None
    attributes: Attributes = field(default_factory=dict)
    id: str = field(default_factory=lambda: secrets.token_hex(16))
    start: float = field(default_factory=time.time)
    end: float | None = None
    steps: list[Step] = field(default_factory=list)
    outcome: str = "unfinished"
    summary: str = ""

    @property
    def actions(self) -> list[str]:
        """What was done to each victim."""
        return [
            str(step.attributes["action"]) for step in self.steps if "action" in step.attributes
        ]

    def step(self, name: str, text: str, subject: Subject | None = None) -> Step:
        """Adds a step that takes no time, until its `end` is moved."""
        now = time.time()
        self.steps.append(Step(name, text, now, now, subject))
        return self.steps[-1]


class Reporter:
    def __init__(self) -> None:
        self.on_notice: list[Callable[[Notice], None]] = []
        self.on_progress: list[Callable[[Story], None]] = []  # worth keeping, should we crash
        self.on_story: list[Callable[[Story], None]] = []
        self.on_refused_allocation: list[Callable[[str, str], None]] = []  # tenant ID, GPU
        self.on_disruption: list[Callable[[Container, str], None]] = []

    def notice(self, notice: Notice) -> None:
        fields = {
            "reason": notice.reason,
            "tenant": notice.subject and notice.subject.name,
            "trace_id": notice.story,
        }
        level = logging.WARNING if notice.warning else logging.INFO
        log.log(level, "%s", notice.message, extra={"fields": fields})
        announce(self.on_notice, notice)

    def progress(self, story: Story) -> None:
        announce(self.on_progress, story)

    def finish(self, story: Story, outcome: str, summary: str) -> None:
        story.end, story.outcome, story.summary = time.time(), outcome, summary
        announce(self.on_story, story)

    def refused_allocation(self, tenant: str, uuid: str) -> None:
        announce(self.on_refused_allocation, tenant, uuid)

    def disruption(self, container: Container, why: str) -> None:
        """Processes of it were ended through no fault of their own."""
        announce(self.on_disruption, container, why)


def announce(subscribers: list[Callable[..., None]], *news: object) -> None:
    """A full disk or a broken exporter must not stop the others, or a reclaim."""
    for subscriber in subscribers:
        try:
            subscriber(*news)
        except OSError as error:
            log.warning("%s failed: %s", subscriber.__qualname__, error)
        except Exception:
            log.exception("%s failed", subscriber.__qualname__)
