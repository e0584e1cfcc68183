import itertools
from pathlib import Path

import pytest

from sublet_statemachine.fraction import Mode
from sublet_statemachine.modes import TRANSITIONS, GpuMode, Hold, State, diagram

IDLE, SLICING, SHARING, DRAINING = State.IDLE, State.TIME_SLICING, State.SM_SHARING, State.DRAINING

# The state before, the facts (tenants, holds), and the cause and state of the one move.
MOVES = [
    (IDLE, Mode.TIME_SLICING, set(), "first tenant", SLICING),
    (IDLE, Mode.SM_SHARING, set(), "first tenant", SHARING),
    (SLICING, None, set(), "last tenant left", DRAINING),
    (SHARING, None, set(), "last tenant left", DRAINING),
    (IDLE, None, {Hold.OPERATOR}, "operator drain", DRAINING),
    (SLICING, Mode.TIME_SLICING, {Hold.OPERATOR}, "operator drain", DRAINING),
    (SHARING, Mode.SM_SHARING, {Hold.OPERATOR}, "operator drain", DRAINING),
    (IDLE, None, {Hold.GPU_LOST}, "GPU lost", DRAINING),
    (SLICING, Mode.TIME_SLICING, {Hold.GPU_LOST}, "GPU lost", DRAINING),
    (SHARING, Mode.SM_SHARING, {Hold.GPU_LOST}, "GPU lost", DRAINING),
    (SHARING, Mode.SM_SHARING, {Hold.MPS_FAULT}, "MPS fault", DRAINING),
    (DRAINING, Mode.TIME_SLICING, set(), "hold lifted", SLICING),
    (DRAINING, Mode.SM_SHARING, set(), "hold lifted", SHARING),
    (DRAINING, None, set(), "nothing left", IDLE),
]


def moves(mode, tenants=None, residue=False, holds=frozenset()):
    changes = itertools.islice(mode.follow(tenants, residue, holds), 10)
    return [(change.before, change.cause, change.after) for change in changes]


def in_state(state):
    mode = GpuMode()
    if state is DRAINING:
        moves(mode, holds={Hold.OPERATOR})
    elif state is not IDLE:
        moves(mode, Mode(state))
    assert mode.state is state
    return mode


@pytest.mark.parametrize(("before", "tenants", "holds", "cause", "after"), MOVES)
def test_each_move(before, tenants, holds, cause, after):
    mode = in_state(before)
    residue = after is DRAINING
    assert moves(mode, tenants, residue, holds) == [(before, cause, after)]
    assert mode.state is after


def test_the_moves_above_are_the_whole_table():
    table = {(before, cause, after) for cause, sources, after in TRANSITIONS for before in sources}
    assert {(before, cause, after) for before, _, _, cause, after in MOVES} == table


def test_a_gpu_drains_until_nothing_is_left_of_its_tenants():
    mode = in_state(DRAINING)
    assert moves(mode, residue=True) == []
    assert moves(mode) == [(DRAINING, "nothing left", IDLE)]


def test_a_gpu_drains_until_the_last_hold_is_lifted():
    mode = in_state(SHARING)
    moves(mode, Mode.SM_SHARING, holds={Hold.OPERATOR, Hold.MPS_FAULT})
    assert moves(mode, Mode.SM_SHARING, holds={Hold.MPS_FAULT}) == []
    assert mode.state is DRAINING


def test_an_mps_fault_leaves_time_slicing_alone():
    assert moves(in_state(SLICING), Mode.TIME_SLICING, holds={Hold.MPS_FAULT}) == []


def test_the_manual_shows_the_table():
    assert diagram() in (Path(__file__).parents[2] / "docs/modes.md").read_text()


@pytest.mark.parametrize("before", State)
def test_any_facts_lead_to_rest(before):
    holds = [set(some) for count in range(4) for some in itertools.combinations(Hold, count)]
    for facts in itertools.product([None, *Mode], [False, True], holds):
        mode = in_state(before)
        assert len(moves(mode, *facts)) <= 2
        assert moves(mode, *facts) == []
