"""The course of one claim, in words."""

import time
from collections.abc import Callable, Iterable

from sublet.node.gpus import attributes_of
from sublet.node.tenant import Tenant
from sublet.reporting.reports import Kind, Notice, Reporter, Step, Story
from sublet.reporting.subjects import Subject
from sublet_statemachine.actions import Deny
from sublet_statemachine.fraction import OnReclaim
from sublet_statemachine.sizes import format_size
from sublet_statemachine.usage import Gpu, Holding
from sublet_statemachine.victims import Choice, Victim

_DEEDS = {
    OnReclaim.TERMINATE: "ended process {pids} of {name}, which held {size}",
    OnReclaim.SUSPEND: "suspended process {pids} of {name}, which held {size}",
    OnReclaim.SPILL: "moved {size} of {name} to host memory",
}
_FATES = {
    OnReclaim.TERMINATE: "ended to give back borrowed memory",
    OnReclaim.SUSPEND: "suspended until the GPU has room again",
    OnReclaim.SPILL: "left running, with its coldest {size} in host memory until there is room",
}
_REASONS = {
    OnReclaim.TERMINATE: "Reclaimed",
    OnReclaim.SUSPEND: "Suspended",
    OnReclaim.SPILL: "Spilled",
}


class ClaimStory:
    def __init__(self, reporter: Reporter, claimant: Tenant, gpu: Gpu, size: int) -> None:
        self._reporter = reporter
        self._gpu = gpu
        self._claimant = claimant.subject
        self._size = format_size(size)
        self._open_step: Step | None = None
        self._reported: list[str] = []
        self.story = Story(Kind.RECLAIM, claimant.subject, attributes_of(gpu) | {"bytes": size})
        request = format_size(claimant.shares[gpu.uuid].request)
        self.story.step(
            "blocked allocation",
            f"{claimant.name} asked for {self._size} within its request of {request}, and had to "
            f"wait for room on {gpu}",
        )

    @property
    def is_over(self) -> bool:
        return self.story.end is not None

    def chose(self, choice: Choice, shortfall: int | None) -> None:
        text = "all borrowers together would not have been enough"
        if shortfall:
            text = f"{format_size(shortfall)} had to come back"
        step = self.story.step("choose victims", text)
        step.attributes["candidates"] = len(choice.victims) + len(choice.passed_over)
        step.notes += [f"chose {_describe(victim.holding)}" for victim in choice.victims]
        step.notes += [f"spared {_describe(each)}: {why}" for each, why in choice.passed_over]

    def trim(self, subject: Subject) -> Callable[[str | None], None]:
        """Returns what to call with the deed's error at its end."""
        step = self.story.step("trim", f"had the pools of {subject.name} give back what was idle")

        def ending(error: str | None) -> None:
            step.end = time.time()
            step.text = (
                f"could not trim the pools of {subject.name}: {error}" if error else step.text
            )

        return ending

    def _why(self, action: OnReclaim, subject: Subject, victim: Victim) -> str:
        holding = victim.holding
        return (
            f"{_FATES[action].format(size=format_size(victim.frees))}: {holding.name} held "
            f"{format_size(holding.kept)} of {self._gpu} on a request of "
            f"{format_size(holding.request)}, and {self._claimant.name_for(subject)} needed "
            f"{self._size} of its own request. Raise the request to keep that much. "
            f"{subject.details(self.story.id)}"
        )

    def begin(
        self, action: OnReclaim, subject: Subject, victim: Victim
    ) -> tuple[str, Callable[[str | None], str | None]]:
        """Returns the words for the victim, and what to call with the deed's error at its end."""
        step, why = self._step(action, subject, victim), self._why(action, subject, victim)

        def ending(error: str | None) -> str | None:
            if error:
                self._failed(step, subject, error)
                return None
            self._ended(step, _REASONS[action], why)
            return None if action is OnReclaim.TERMINATE else why

        return why, ending

    def skipped(self, action: OnReclaim, subject: Subject, victim: Victim, why: str) -> None:
        steps = (each for each in self.story.steps if each.attributes.get("action") == "failed")
        if not any(each.name == action and each.subject is subject for each in steps):
            self._failed(self._step(action, subject, victim), subject, why)

    def withheld(self, action: OnReclaim, subject: Subject, victim: Victim) -> None:
        text = f"would have been {self._why(action, subject, victim)}"
        self.story.step("observe", f"left {subject.name} alone, being paused", subject)
        self._reporter.notice(Notice("WouldReclaim", text, subject, self.story.id))

    def _step(self, action: OnReclaim, subject: Subject, victim: Victim) -> Step:
        text = _DEEDS[action].format(
            name=subject.name,
            size=format_size(victim.frees),
            pids=", ".join(str(process.pid) for process in victim.processes),
        )
        step = self.story.step(action.value, text, subject)
        step.attributes |= {"action": action.value, "bytes": victim.frees}
        return step

    def _failed(self, step: Step, subject: Subject, why: str) -> None:
        step.text = f"could not {step.name} {subject.name}: {why}"
        step.attributes["action"] = "failed"
        is_last = step.name == OnReclaim.TERMINATE
        self._ended(step, "ReclaimFailed" if is_last else "FellBack", step.text)

    def _ended(self, step: Step, reason: str, text: str) -> None:
        step.end = time.time()
        self._reporter.notice(Notice(reason, text, step.subject, self.story.id))
        # Victims' steps begin together, and storing them anew for each would hold up the next.
        if not self.is_over and (texts := [s.text for s in self.story.steps]) != self._reported:
            self._reported = texts
            self._reporter.progress(self.story)

    def waiting(self) -> None:
        if not self.is_over and not (self._open_step and self._open_step.name == "wait for memory"):
            self._next("wait for memory", "waited for the driver to free the memory")

    def retrying(self) -> None:
        self._next("retry", "the allocation was tried again")

    def served(self) -> None:
        self._close_step()
        waited = f"{(time.time() - self.story.start) * 1000:.0f} ms"
        text = f"{self._claimant.name} got {self._size} of {self._gpu} after {waited}"
        deeds = (s for s in self.story.steps if s.attributes.get("action", "failed") != "failed")
        if victims := [step.subject for step in deeds if step.subject]:
            told = _taken_back(text, (victim.name_for(self._claimant) for victim in victims))
            notice = Notice("ClaimServed", told, self.story.subject, self.story.id, warning=False)
            self._reporter.notice(notice)
            text = _taken_back(text, (victim.name for victim in victims))
        self._reporter.finish(self.story, "served", text)

    def denied(self, denial: Deny) -> str:
        self._close_step()
        if denial.choice:
            self.chose(denial.choice, None)
        text = f"{self._claimant.name} could not get {self._size}: {denial.reason}"
        self.story.attributes["guarantee_broken"] = denial.breaks_guarantee
        self._reporter.notice(Notice("ClaimDenied", text, self.story.subject, self.story.id))
        self._reporter.finish(self.story, "denied", text)
        return f"{text}. {self._claimant.details(self.story.id)}"

    def abandoned(self) -> None:
        self._close_step()
        text = f"{self._claimant.name} stopped waiting for {self._size} of {self._gpu}"
        self._reporter.finish(self.story, "abandoned", text)

    def _next(self, name: str, text: str) -> None:
        self._close_step()
        self._open_step = self.story.step(name, text)

    def _close_step(self) -> None:
        if self._open_step:
            self._open_step.end = time.time()
        self._open_step = None


def _taken_back(text: str, victims: Iterable[str]) -> str:
    return f"{text}, taken back from {', '.join(dict.fromkeys(victims))}"


def _describe(holding: Holding) -> str:
    priority = "unknown" if holding.priority is None else holding.priority
    return (
        f"{holding.name} (uses {format_size(holding.kept)}, request "
        f"{format_size(holding.request)}, priority {priority})"
    )
