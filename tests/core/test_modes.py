import itertools
from pathlib import Path

import pytest

from sublet_statemachine.fraction import Mode
from sublet_statemachine.modes import TRANSITIONS, DrainCause, GpuMode, State, diagram

IDLE, SLICING, SHARING, DRAINING = State.IDLE, State.TIME_SLICING, State.SM_SHARING, State.DRAINING

# The state before, the facts (tenants, causes), and the cause and state of the one move.
MOVES = [
    (IDLE, Mode.TIME_SLICING, set(), "first tenant", SLICING),
    (IDLE, Mode.SM_SHARING, set(), "first tenant", SHARING),
    (SLICING, None, set(), "last tenant left", DRAINING),
    (SHARING, None, set(), "last tenant left", DRAINING),
    (IDLE, None, {DrainCause.OPERATOR}, "operator drain", DRAINING),
    (SLICING, Mode.TIME_SLICING, {DrainCause.OPERATOR}, "operator drain", DRAINING),
    (SHARING, Mode.SM_SHARING, {DrainCause.OPERATOR}, "operator drain", DRAINING),
    (IDLE, None, {DrainCause.GPU_LOST}, "GPU lost", DRAINING),
    (SLICING, Mode.TIME_SLICING, {DrainCause.GPU_LOST}, "GPU lost", DRAINING),
    (SHARING, Mode.SM_SHARING, {DrainCause.GPU_LOST}, "GPU lost", DRAINING),
    (SHARING, Mode.SM_SHARING, {DrainCause.MPS_FAULT}, "MPS fault", DRAINING),
    (DRAINING, Mode.TIME_SLICING, set(), "cause gone", SLICING),
    (DRAINING, Mode.SM_SHARING, set(), "cause gone", SHARING),
    (DRAINING, None, set(), "nothing left", IDLE),
]


def moves(mode, tenants=None, residue=False, causes=frozenset()):
    changes = itertools.islice(mode.follow(tenants, residue, causes), 10)
    return [(change.before, change.cause, change.after) for change in changes]


def in_state(state):
    mode = GpuMode()
    if state is DRAINING:
        moves(mode, causes={DrainCause.OPERATOR})
    elif state is not IDLE:
        moves(mode, Mode(state))
    assert mode.state is state
    return mode


@pytest.mark.parametrize(("before", "tenants", "causes", "cause", "after"), MOVES)
def test_each_move(before, tenants, causes, cause, after):
    mode = in_state(before)
    residue = after is DRAINING
    assert moves(mode, tenants, residue, causes) == [(before, cause, after)]
    assert mode.state is after


def test_the_moves_above_are_the_whole_table():
    table = {(before, cause, after) for cause, sources, after in TRANSITIONS for before in sources}
    successors = {(DRAINING, "tenant of the same mode", after) for after in (SLICING, SHARING)}
    assert {(before, cause, after) for before, _, _, cause, after in MOVES} | successors == table


@pytest.mark.parametrize("tenants", Mode)
def test_a_successor_need_not_wait_for_its_predecessors_memory(tenants):
    mode = in_state(State(tenants))
    moves(mode, residue=True)
    assert (mode.state, mode.last_mode) == (DRAINING, tenants)
    assert moves(mode, tenants, True) == [(DRAINING, "tenant of the same mode", State(tenants))]


def test_a_gpu_drains_until_nothing_is_left_of_its_tenants():
    mode = in_state(DRAINING)
    assert moves(mode, residue=True) == []
    assert moves(mode) == [(DRAINING, "nothing left", IDLE)]


def test_a_gpu_drains_until_the_last_cause_is_gone():
    mode = in_state(SHARING)
    moves(mode, Mode.SM_SHARING, causes={DrainCause.OPERATOR, DrainCause.MPS_FAULT})
    assert moves(mode, Mode.SM_SHARING, causes={DrainCause.MPS_FAULT}) == []
    assert mode.state is DRAINING


def test_an_mps_fault_leaves_time_slicing_alone():
    assert moves(in_state(SLICING), Mode.TIME_SLICING, causes={DrainCause.MPS_FAULT}) == []


def test_the_manual_shows_the_table():
    assert diagram() in (Path(__file__).parents[2] / "docs/modes.md").read_text()


@pytest.mark.parametrize("before", State)
def test_any_facts_lead_to_rest(before):
    causes = [set(some) for count in range(4) for some in itertools.combinations(DrainCause, count)]
    for facts in itertools.product([None, *Mode], [False, True], causes):
        mode = in_state(before)
        assert len(moves(mode, *facts)) <= 2
        assert moves(mode, *facts) == []
