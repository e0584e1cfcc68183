import pytest

from sublet_statemachine.annotations import Contract, read_container, suspicious_keys
from sublet_statemachine.fraction import Compute

SIZE = {"nvidia.com/container.app.gpu-memory.request": "1Gi"}


def read(fail_open=False, **terms):
    annotations = SIZE | {f"sublet/{key.replace('_', '-')}": text for key, text in terms.items()}
    return read_container(annotations, "app", Contract(fail_open=fail_open))


@pytest.mark.parametrize(
    ("terms", "compute"),
    [
        ({}, Compute()),
        ({"compute_request": "0", "urgent": "false"}, Compute()),
        ({"compute_request": " 30% ", "urgent": "True"}, Compute(30, 100, urgent=True)),
        ({"compute_request": "50", "compute_limit": "50"}, Compute(50, 50)),
    ],
)
def test_they_are_read_as_people_type_them(terms, compute):
    assert read(**terms).fraction.compute == compute


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ({"urgent": "true"}, "sublet/urgent: urgent needs a compute request"),
        ({"compute_request": "50", "compute_limit": "40"}, "50 is more than 40"),
        ({"compute_request": "0.3", "urgent": "true"}, "sublet/compute-request: invalid percent"),
        ({"compute_limit": "0"}, "from 1 to 100"),
        ({"compute_request": "101"}, "from 0 to 100"),
        ({"compute_request": "10", "urgent": "yes"}, "write 'true' or 'false'"),
    ],
)
def test_a_bad_one_is_refused_once_with_the_cause(terms, cause):
    [refusal] = read(**terms).refusals
    assert cause in refusal
    assert read(fail_open=True, **terms).forgiven == (refusal,)


def test_a_misspelt_key_is_noticed():
    [warning] = suspicious_keys({"sublet/compute-requests": "30"}, ["app"])
    assert "did you mean 'sublet/compute-request'" in warning
