"""The life of a process. Every move is a row of TRANSITIONS; no other action may be started."""

from enum import StrEnum


class Life(StrEnum):
    RUNNING = "running"
    MOVING = "moving"  # to host memory
    PARKED = "parked"  # some of its memory is there, or all of it
    RETURNING = "returning"
    ENDING = "ending"


class Change(StrEnum):
    MOVE_OUT = "spill or suspend"
    BRING_BACK = "return or resume"
    END = "terminate or exit"
    SOME_ON_HOST = "some is on the host"
    NONE_ON_HOST = "none is on the host"


TRANSITIONS: dict[tuple[Life, Change], Life] = {
    (Life.RUNNING, Change.MOVE_OUT): Life.MOVING,
    (Life.MOVING, Change.SOME_ON_HOST): Life.PARKED,
    (Life.MOVING, Change.NONE_ON_HOST): Life.RUNNING,
    (Life.PARKED, Change.MOVE_OUT): Life.MOVING,
    (Life.PARKED, Change.BRING_BACK): Life.RETURNING,
    (Life.PARKED, Change.NONE_ON_HOST): Life.RUNNING,
    (Life.RETURNING, Change.SOME_ON_HOST): Life.PARKED,
    (Life.RETURNING, Change.NONE_ON_HOST): Life.RUNNING,
    (Life.RUNNING, Change.END): Life.ENDING,
    (Life.MOVING, Change.END): Life.ENDING,
    (Life.PARKED, Change.END): Life.ENDING,
    (Life.RETURNING, Change.END): Life.ENDING,
}


def diagram() -> str:
    """The table as a Mermaid state diagram, for docs/architecture.md."""
    rows = (f"    {before} --> {after}: {why}" for (before, why), after in TRANSITIONS.items())
    return "\n".join(["stateDiagram-v2", *rows])
