import pytest

from sublet_statemachine.annotations import DEFAULT_CONTRACT as CONTRACT
from sublet_statemachine.fraction import Compute, Mode, OnReclaim, RefusedError
from sublet_statemachine.placed import idle_edits, read_claim, read_placed, spell_out
from support import GIB
from support.standings import fraction

REQUEST, LIMIT = (f"nvidia.com/container.main.gpu-memory.{end}" for end in ("request", "limit"))
PLACED = fraction(2 * GIB, 4 * GIB, compute=Compute(10, 50))


def read(annotations):
    return read_placed(annotations, "main", PLACED, CONTRACT).fraction


def test_edits_change_only_what_the_scheduler_did_not_count():
    greedy = {REQUEST: "6Gi", LIMIT: "8Gi", "sublet/compute-request": "70", "sublet/urgent": "true"}
    held = read(greedy | {"sublet/compute-limit": "80", "sublet/on-reclaim": "suspend"})
    assert held == fraction(2 * GIB, 8 * GIB, compute=Compute(10, 80), on_reclaim=OnReclaim.SUSPEND)
    assert idle_edits(PLACED, read_placed(greedy, "main", None, CONTRACT).fraction, True) == [
        "request stays 2Gi, not 6Gi",
        "compute request stays 10, not 70",
        "urgent stays false, not true",
    ]


@pytest.mark.parametrize(
    ("annotations", "limit"),
    [({LIMIT: "8Gi"}, 8), ({LIMIT: "1Gi"}, 2), ({REQUEST: "8Gi"}, 2), ({}, 2)],
)
def test_no_edit_moves_the_request_or_lifts_the_cap(annotations, limit):
    assert (read(annotations).request, read(annotations).limit) == (2 * GIB, limit * GIB)


def test_short_keys_become_sizes():
    def spelt(annotations):
        return spell_out(annotations, "main", PLACED, 16 * GIB, CONTRACT)

    assert spelt({"sublet/urgent": "true"}) is None
    assert read(spelt({"gpu-fraction": "0.125", "gpu-fraction.limit": "0.5"})).limit == 8 * GIB
    assert read(spelt({"gpu-memory": "2048", "gpu-memory.limit": "3Gi"})).limit == 3 * GIB
    with pytest.raises(RefusedError, match=r"gpu-fraction\.limit: invalid portion 'half'"):
        spelt({"gpu-fraction": "0.125", "gpu-fraction.limit": "half"})


def test_a_claims_parameters_are_read_like_annotations():
    parameters = {"limit": "6Gi", "computeLimit": 50, "urgent": True, "mode": "sm-sharing"}
    assert read_claim(GIB, 20, parameters, CONTRACT) == fraction(
        GIB, 6 * GIB, (), mode=Mode.SM_SHARING, compute=Compute(20, 50, True)
    )


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"limt": "6Gi"}, "unknown parameter 'limt'"),
        ({"limit": "6GB"}, "^limit: invalid quantity '6GB'"),
        ({"limit": "1Gi"}, "memory is '2048Mi' but limit is '1Gi'"),
        ({"urgent": True}, "^urgent: urgent needs a compute request"),
        ({"onReclaim": ["spill"]}, "^onReclaim: invalid reclaim action"),
    ],
)
def test_a_bad_parameter_is_named(parameters, cause):
    with pytest.raises(RefusedError, match=cause):
        read_claim(2 * GIB, 0, parameters, CONTRACT)
