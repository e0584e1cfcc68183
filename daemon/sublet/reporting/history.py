"""Keeps recent stories on disk, one record each, for `sublet explain`."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sublet.reporting.backlog import Backlog
from sublet.reporting.reports import Kind, Reporter, Story
from sublet.settings import StateDir
from sublet.system import records
from sublet.system.errors import StartError

# Each shelf has its own bound, so that what happens often cannot push out what matters.
HARM_LENGTH = 500
TROUBLE_LENGTH = 200
ROUTINE_LENGTH = 200
_ROUTINE_KINDS = (Kind.ADMISSION, Kind.MODE_CHANGE)  # the kubelet repeats refusals for ever
_ROUTINE_OUTCOMES = ("served", "abandoned")


@dataclass
class StoryRecord(Story):
    simulated: bool = False


@dataclass(frozen=True)
class Headline:
    """What stays in memory of a story, so that finding one reads no file."""

    id: str
    shelf: str
    kind: Kind
    start: float
    outcome: str
    name: str | None
    user: int | None
    gpu: int | None

    @classmethod
    def of(cls, story: Story, shelf: str) -> Self:
        subject, gpu = story.subject, story.attributes.get("gpu.index")
        name, user = (subject.name, subject.user) if subject else (None, None)
        index = gpu if isinstance(gpu, int) else None
        return cls(story.id, shelf, story.kind, story.start, story.outcome, name, user, index)

    @property
    def is_notable(self) -> bool:
        return self.shelf != "routine"


class Shelf:
    def __init__(self, folder: Path, length: int) -> None:
        folder.mkdir(exist_ok=True)
        self._folder = folder
        self._length = length
        paths = sorted(folder.glob("*.json"), key=lambda path: path.stat().st_mtime_ns)
        self.ids: dict[str, Headline | None] = {}  # oldest first
        self.puts = 0
        for path in paths:
            story = self.read(path.stem)
            self.ids[path.stem] = Headline.of(story, folder.name) if story else None

    def read(self, story_id: str) -> StoryRecord | None:
        with suppress(records.DamagedError, StartError):  # `sublet explain` tells root of those
            return records.read(self._folder / f"{story_id}.json", StoryRecord)
        return None

    def put(self, story: Story, simulated: bool) -> None:
        record = StoryRecord(**vars(story), simulated=simulated)
        records.write(self._folder / f"{story.id}.json", record, copy=False)
        self.ids[story.id] = Headline.of(story, self._folder.name)
        self.puts += 1
        while len(self.ids) > self._length:
            oldest = next(iter(self.ids))
            del self.ids[oldest]
            (self._folder / f"{oldest}.json").unlink(missing_ok=True)


class History:
    def __init__(self, state: StateDir, reporter: Reporter, simulated: bool) -> None:
        self._simulated = simulated
        self._harm = Shelf(state.history / "harm", HARM_LENGTH)
        self._trouble = Shelf(state.history / "trouble", TROUBLE_LENGTH)
        routine = Shelf(state.history / "routine", ROUTINE_LENGTH)
        self.backlog = Backlog(lambda story: routine.put(story, simulated), ROUTINE_LENGTH)
        self._shelves = {"harm": self._harm, "trouble": self._trouble, "routine": routine}
        reporter.on_progress.append(self._keep_harm)
        reporter.on_story.append(self._keep)

    @property
    def edition(self) -> int:
        """Changes whenever a notable story does."""
        return self._harm.puts + self._trouble.puts

    def headlines(self) -> list[Headline]:
        # The copy is atomic, which the thread that fills the routine shelf makes necessary.
        return [
            each for shelf in self._shelves.values() for each in shelf.ids.copy().values() if each
        ]

    def story(self, headline: Headline) -> StoryRecord | None:
        return self._shelves[headline.shelf].read(headline.id)

    def _keep_harm(self, story: Story) -> None:
        self._harm.put(story, self._simulated)

    def _keep(self, story: Story) -> None:
        if story.actions or story.id in self._harm.ids:
            self._keep_harm(story)
        elif _is_routine(story):
            self.backlog.add(story)
        else:  # at once, since its messages tell users to run `sublet explain`
            self._trouble.put(story, self._simulated)


def _is_routine(story: Story) -> bool:
    """A device's refusal is not, since its user may have been told nothing else."""
    is_usual = story.kind in _ROUTINE_KINDS or story.outcome in _ROUTINE_OUTCOMES
    return is_usual and "device" not in story.attributes


def read(
    state: StateDir, prefix: str, on_damage: Callable[[records.DamagedError], None]
) -> Iterator[tuple[str, StoryRecord]]:
    """The stories whose ID starts so, each after the name of its shelf. Needs no daemon."""
    for shelf in state.history.iterdir():
        for path in (each for each in shelf.glob("*.json") if each.name.startswith(prefix)):
            try:
                if record := records.read(path, StoryRecord):
                    yield shelf.name, record
            except records.DamagedError as damage:
                on_damage(damage)
