"""The history as it is told to those who may not read its files: users, and the page."""

import re
from dataclasses import dataclass, replace
from typing import Annotated

import msgspec
from msgspec import Meta

from sublet.api.control import Command, Json, Request
from sublet.reporting.history import Headline, History, StoryRecord
from sublet.reporting.reports import Kind, Step
from sublet.reporting.subjects import Subject
from sublet.system.callers import Caller
from sublet_statemachine.sizes import format_size

MOST_STORIES = 11

# Other steps can have PIDs, or an error with a tenant's path, so they are told anew from figures.
_PLAIN_STEPS = ("blocked allocation", "choose victims", "wait for memory", "retry", "observe")
_DEEDS = {
    "spill": "moved {size} of {name} to host memory",
    "suspend": "suspended {name}, which freed {size}",
    "terminate": "ended processes of {name}, which freed {size}",
    "failed": "could not {step} {name}",
}
_PRIORITY = re.compile(r", priority -?\w+\)")


@dataclass
class ExplainRequest(Request):
    prefix: Annotated[str, Meta(max_length=64)]


def explain_command(history: History) -> Command:
    """A user is told every reclaim, as the page would, and whatever else was about their own."""

    async def explain(request: ExplainRequest, caller: Caller) -> Json:
        def is_wanted(each: Headline) -> bool:
            may_know = each.kind is Kind.RECLAIM or each.user == caller.uid
            is_meant = each.id.startswith(request.prefix) and (request.prefix or each.is_notable)
            return bool(may_know and is_meant)

        wanted = sorted(filter(is_wanted, history.headlines()), key=lambda each: -each.start)
        latest = next((each for each in wanted if each.kind is Kind.RECLAIM), None)
        chosen = dict.fromkeys([*wanted[: MOST_STORIES - 1], *([latest] if latest else [])])
        stories = [
            msgspec.to_builtins(as_told_to(caller.uid, story)) | {"shelf": each.shelf}
            for each in chosen
            if (story := history.story(each))
        ]
        return {"stories": stories}

    return Command(ExplainRequest, explain, is_for_users=True)


def as_told_to(user: int | None, story: StoryRecord) -> StoryRecord:
    """Of other people it says no more than the metrics do. With no user, all are other people."""

    def is_own(subject: Subject | None) -> bool:
        return user is not None and subject is not None and subject.user == user

    if story.kind is not Kind.RECLAIM and is_own(story.subject):
        return story
    steps = [step if is_own(step.subject) else _public(step) for step in story.steps]
    return replace(story, subject=_named(story.subject), steps=steps)


def _public(step: Step) -> Step:
    text = step.text
    if step.name not in _PLAIN_STEPS:
        text = _DEEDS.get(str(step.attributes.get("action")), "{step}").format(
            step="had pools give back what was idle" if step.name == "trim" else step.name,
            name=step.subject.name if step.subject else "a tenant",
            size=format_size(int(step.attributes.get("bytes", 0))),
        )
    notes = [_PRIORITY.sub(")", note) for note in step.notes]
    return replace(step, text=text, subject=_named(step.subject), notes=notes)


def _named(subject: Subject | None) -> Subject | None:
    return subject and Subject(subject.name)
