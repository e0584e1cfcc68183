"""The modes of a GPU. Every move is a row of TRANSITIONS; anything else is an error."""

from collections.abc import Iterator, Set
from dataclasses import dataclass
from enum import StrEnum

from transitions import Machine

from sublet_statemachine.fraction import Mode


class State(StrEnum):
    IDLE = "idle"
    TIME_SLICING = "time-slicing"
    SM_SHARING = "sm-sharing"
    DRAINING = "draining"


class DrainCause(StrEnum):
    """Keeps a GPU draining for as long as it lasts."""

    OPERATOR = "operator drain"
    MPS_FAULT = "MPS fault"
    GPU_LOST = "GPU lost"


FIRST_TENANT = "first tenant"
LAST_TENANT = "last tenant left"
NOTHING_LEFT = "nothing left"
CAUSE_GONE = "cause gone"
SUCCESSOR = "tenant of the same mode"

_SERVING = [State.TIME_SLICING, State.SM_SHARING]
TRANSITIONS: list[tuple[str, list[State], State]] = [
    (FIRST_TENANT, [State.IDLE], State.TIME_SLICING),
    (FIRST_TENANT, [State.IDLE], State.SM_SHARING),
    (LAST_TENANT, _SERVING, State.DRAINING),
    (DrainCause.OPERATOR, [State.IDLE, *_SERVING], State.DRAINING),
    (DrainCause.GPU_LOST, [State.IDLE, *_SERVING], State.DRAINING),
    (DrainCause.MPS_FAULT, [State.SM_SHARING], State.DRAINING),
    (CAUSE_GONE, [State.DRAINING], State.TIME_SLICING),
    (CAUSE_GONE, [State.DRAINING], State.SM_SHARING),
    (SUCCESSOR, [State.DRAINING], State.TIME_SLICING),
    (SUCCESSOR, [State.DRAINING], State.SM_SHARING),
    (NOTHING_LEFT, [State.DRAINING], State.IDLE),
]


@dataclass(frozen=True)
class Change:
    before: State
    after: State
    cause: str


class GpuMode:
    def __init__(self) -> None:
        states = [state.value for state in State]
        self._machine = Machine(states=states, initial=State.IDLE.value, auto_transitions=False)
        self.last_mode: Mode | None = None  # of the tenants, until nothing is left of them
        self._drained_for = ""
        for cause, sources, after in TRANSITIONS:
            for before in sources:
                self._machine.add_transition(f"{cause} > {after}", before.value, after.value)

    @property
    def state(self) -> State:
        return State(self._machine.state)

    def follow(
        self, tenants: Mode | None, residue: bool, causes: Set[DrainCause]
    ) -> Iterator[Change]:
        """Moves until the state agrees with the facts.

        `tenants` is the mode of the GPU's tenants. `residue` is whether former ones may still
        hold memory there.
        """
        while step := self._next_step(tenants, residue, causes):
            cause, after = step
            change = Change(self.state, after, cause)
            self._machine.dispatch(f"{cause} > {after}")
            self._drained_for = cause
            self.last_mode = None if after is State.IDLE else tenants or self.last_mode
            yield change

    def _next_step(
        self, tenants: Mode | None, residue: bool, causes: Set[DrainCause]
    ) -> tuple[str, State] | None:
        if self.state is State.DRAINING:
            if causes:
                return None
            if tenants:
                cause = SUCCESSOR if self._drained_for == LAST_TENANT else CAUSE_GONE
                return cause, State(tenants)
            return None if residue else (NOTHING_LEFT, State.IDLE)
        if self.state is State.IDLE and tenants:
            return FIRST_TENANT, State(tenants)
        for cause, before, after in TRANSITIONS:
            if cause in causes and self.state in before:
                return cause, after
        if self.state is not State.IDLE and not tenants:
            return LAST_TENANT, State.DRAINING
        return None


def diagram() -> str:
    """The table as a Mermaid state diagram, for docs/modes.md."""
    causes: dict[tuple[State, State], list[str]] = {}
    for cause, sources, after in TRANSITIONS:
        for before in sources:
            causes.setdefault((before, after), []).append(cause)
    lines = ["stateDiagram-v2", *(f"    {state.name}: {state}" for state in State)]
    lines += [f"    {a.name} --> {b.name}: {', '.join(why)}" for (a, b), why in causes.items()]
    return "\n".join(lines)
