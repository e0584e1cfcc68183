"""annotation-cases.json is model-labelled: derived from upstream's rules, not from a run of it."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sublet_statemachine.annotations import (
    MOST_SUSPICIOUS_KEYS,
    Contract,
    read_container,
    suspicious_keys,
)
from sublet_statemachine.fraction import Fraction, Mode, OnReclaim, RefusedError
from sublet_statemachine.sizes import GIB, MIB

CASES = json.loads(Path(__file__).with_name("annotation-cases.json").read_text())
REQUEST = "nvidia.com/container.app.gpu-memory.request"
LIMIT = "nvidia.com/container.app.gpu-memory.limit"
MODE = "nvidia.com/container.app.gpu-compute.mode"
DEVICES = "nvidia.com/container.app.gpus.devices"
SIBLING_REQUEST = "nvidia.com/container.app-2.gpu-memory.request"
SIBLING_MODE = "nvidia.com/container.app-2.gpu-compute.mode"
PORTION_LIMIT = "kai.scheduler/container.app.gpu-memory.portion.limit"

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)


def read_fraction(annotations, container, contract=None):
    reading = read_container(annotations, container, contract or Contract())
    if reading.refusals:
        raise RefusedError(" | ".join(reading.refusals))
    return reading.fraction


def refusal_of(annotations, container="app", **contract):
    with pytest.raises(RefusedError) as refusal:
        read_fraction(annotations, container, Contract(**contract))
    return str(refusal.value)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_upstream_case(case):
    names = {"annotation_prefix": "prefix", "support_sm_sharing": "sm_sharing"}
    contract = {names.get(name, name): value for name, value in case.get("config", {}).items()}
    annotations, container = case["annotations"], case["container"]
    if "expect_error" in case:
        message = refusal_of(annotations, container, **contract)
        assert case["expect_error"] in message
        assert any(key in message and repr(value) in message for key, value in annotations.items())
        return
    fraction = read_fraction(annotations, container, Contract(**contract))
    assert case.get("expect") == (
        fraction
        and {
            "request_mib": fraction.request / MIB,
            "limit_mib": fraction.limit / MIB,
            "mode": fraction.mode,
            "devices": list(fraction.devices),
        }
    )


@pytest.mark.parametrize("fail_open", [False, True])
def test_request_above_limit_names_both_keys(fail_open):
    message = refusal_of({REQUEST: "8Gi", LIMIT: "2Gi"}, fail_open=fail_open)
    assert f"{REQUEST} is '8Gi' but {LIMIT} is '2Gi'" in message


def test_every_bad_value_is_named_at_once():
    bad = {REQUEST: "6GB", LIMIT: "8gi", MODE: "", DEVICES: "GPU-a,", "sublet/sm-limit": "0"}
    message = refusal_of(bad)
    assert [key for key in bad if key in message] == list(bad)


def test_fail_open_drops_the_fraction_when_only_one_size_is_bad():
    assert read_fraction({REQUEST: "1Gi", LIMIT: "2GB"}, "app", Contract(fail_open=True)) is None


def test_fail_open_passes_over_our_own_bad_keys():
    annotations = {REQUEST: "1Gi", "sublet/on-reclaim": "beg", "sublet/sm-limit": "50"}
    assert read_fraction(annotations, "app", Contract(fail_open=True)) == Fraction(GIB, GIB)


def test_a_container_without_a_size_is_never_refused():
    annotations = {SIBLING_REQUEST: "6GB", "sublet/on-reclaim": "beg", "sublet/sm-limit": "0"}
    assert read_fraction(annotations, "app") is None


@pytest.mark.parametrize("action", OnReclaim)
def test_every_reclaim_action_is_read_and_offered(action):
    annotations = {REQUEST: "1Gi", "sublet/on-reclaim": f" {action} "}
    assert read_fraction(annotations, "app").on_reclaim is action
    assert f"'{action}'" in refusal_of(annotations | {"sublet/on-reclaim": "beg"})


@pytest.mark.parametrize(("text", "percent"), [("1", 1), ("100", 100), ("50%", 50), (" 25 ", 25)])
def test_sm_limit(text, percent):
    annotations = {REQUEST: "1Gi", MODE: "sm-sharing", "sublet/sm-limit": text}
    assert read_fraction(annotations, "app").sm_limit == percent


@pytest.mark.parametrize("text", ["0", "101", "0.5", "-5", "", "%", "\N{FULLWIDTH DIGIT SIX}"])
def test_bad_sm_limit(text):
    message = refusal_of({REQUEST: "1Gi", MODE: "sm-sharing", "sublet/sm-limit": text})
    assert message.startswith(f"sublet/sm-limit: invalid percent {text!r}")


def test_sm_limit_applies_to_the_sm_sharing_containers_only():
    annotations = {REQUEST: "1Gi", SIBLING_REQUEST: "1Gi", SIBLING_MODE: "sm-sharing"}
    annotations["sublet/sm-limit"] = "30"
    assert read_fraction(annotations, "app").sm_limit is None
    assert read_fraction(annotations, "app-2").sm_limit == 30


@pytest.mark.parametrize("others", [{}, {SIBLING_MODE: "sm-sharing"}], ids=["alone", "no-size"])
def test_sm_limit_without_an_sm_sharing_container_is_refused(others):
    message = refusal_of({REQUEST: "1Gi", "sublet/sm-limit": "30"} | others)
    assert "sublet/sm-limit: '30' needs an sm-sharing container" in message
    assert MODE in message


@pytest.mark.parametrize(
    ("others", "portions"),
    [
        ({}, (False, False)),
        ({"gpu-memory": "1024"}, (False, False)),
        ({"gpu-fraction": "0.5"}, (True, True)),
        ({"gpu-fraction": "0.5", LIMIT: "2Gi"}, (True, False)),
        ({"gpu-fraction": "0.5", LIMIT: "2Gi", PORTION_LIMIT: "0.7"}, (True, True)),
        ({"gpu-fraction": "0.5", LIMIT: "2Gi", "gpu-fraction.limit": "0.7"}, (True, True)),
        ({"gpu-fraction": "0.5", SIBLING_REQUEST: "1Gi"}, (False, False)),
        ({"gpu-fraction": "0.5", "gpu-fraction-container-name": "app-2"}, (False, False)),
        (
            {"gpu-fraction": "0.5", "gpu-fraction-container-name": "app", SIBLING_REQUEST: "1Gi"},
            (True, True),
        ),
    ],
)
def test_which_sizes_are_portions(others, portions):
    fraction = read_fraction({REQUEST: "1Gi"} | others, "app")
    assert (fraction.request_is_portion, fraction.limit_is_portion) == portions


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        ("nvidia.com/container.app.gpu-memory.requests", REQUEST),
        ("nvidia.com/container.app-2.gpu-memory.requests", SIBLING_REQUEST),
        ("nvidia.com/container.app.gpu.devices", DEVICES),
        ("nvidia.com/container.app.GPU-Memory.Limit", LIMIT),
        ("nvidia.com/containers.app.gpu-memory.limit", LIMIT),
        ("nvidia.com/containers.app.gpu-memory.limits", LIMIT),
        ("nvidia.com/container/app.gpu-memory.limit", LIMIT),
        ("nvida.com/container.app.gpu-compute.mode", MODE),
        ("nvidia.com/app.gpu-memory.request", REQUEST),
        ("nvidia.com/container.ap.gpu-memory.request", REQUEST),
        ("sublet/onreclaim", "sublet/on-reclaim"),
        ("sublet/sm_limit", "sublet/sm-limit"),
        ("sublet.io/sm-limit", "sublet/sm-limit"),
    ],
)
def test_a_misspelt_key_is_named_with_the_closest_valid_one(key, meant):
    [warning] = suspicious_keys({key: "1"}, ["app-2", "app"], Contract())
    assert warning.startswith(repr(key))
    assert warning.endswith(f"did you mean {meant!r}?")


def test_a_key_for_an_absent_container_says_so():
    [warning] = suspicious_keys({SIBLING_REQUEST: "1Gi"}, ["app"], Contract())
    assert "no container named 'app-2'" in warning


def test_valid_and_foreign_keys_are_not_suspicious():
    keys = [REQUEST, LIMIT, MODE, DEVICES, "sublet/on-reclaim", "sublet/sm-limit", PORTION_LIMIT]
    keys += ["gpu-fraction", "gpu-memory.limit", "nvidia.cdi.k8s.io/container.app"]
    keys += ["nvidia.com/gpu.memory", "nvidia.com/container-toolkit", "example.org/prism-limit"]
    assert suspicious_keys(dict.fromkeys(keys, "1"), ["app"], Contract()) == []


def test_warnings_are_bounded_on_a_huge_pod():
    annotations = {f"sublet/{number}{'x' * 300}": "" for number in range(1000)}
    warnings = suspicious_keys(annotations, [f"c{number}" for number in range(1000)], Contract())
    assert len(warnings) == MOST_SUSPICIOUS_KEYS + 1
    assert warnings[-1].startswith("990 more keys")
    assert max(map(len, warnings)) < 300


KEYS = [REQUEST, LIMIT, MODE, DEVICES, SIBLING_REQUEST, SIBLING_MODE, PORTION_LIMIT]
KEYS += ["sublet/on-reclaim", "sublet/sm-limit", "gpu-fraction", "gpu-fraction-container-name"]
VALUES = ["1Gi", "2Gi", "6GB", "sm-sharing", "time-slicing", "GPU-a", "terminate", "50", "app"]


@seeded
@given(
    st.fixed_dictionaries({}, optional=dict.fromkeys(KEYS, st.sampled_from(VALUES) | st.text())),
    st.dictionaries(st.tuples(st.sampled_from(KEYS), st.text()).map("".join), st.just("")),
    st.builds(Contract, fail_open=st.booleans(), sm_sharing=st.booleans()),
)
def test_any_annotations_give_a_sound_fraction_or_a_printable_refusal(known, misspelt, contract):
    annotations = misspelt | known
    assert all(map(str.isprintable, suspicious_keys(annotations, ["app"], contract)))
    try:
        fraction = read_fraction(annotations, "app", contract)
    except RefusedError as refusal:
        assert str(refusal).isprintable()
        assert any(key in str(refusal) for key in annotations)
        assert not contract.fail_open or str(refusal).startswith("request above limit")
    else:
        assert fraction is None or MIB <= fraction.request <= fraction.limit
        assert fraction is None or contract.sm_sharing or fraction.mode is Mode.TIME_SLICING


@seeded
@given(
    st.lists(st.integers(1, 1 << 20), min_size=2, max_size=2).map(sorted),
    st.lists(st.uuids().map("GPU-{}".format), max_size=3).map(tuple),
    st.sampled_from(OnReclaim),
    st.integers(1, 100),
)
def test_a_fraction_written_as_annotations_reads_back(sizes, devices, on_reclaim, sm_limit):
    request, limit = sizes
    annotations = {
        REQUEST: f"{request}Mi",
        LIMIT: f"{limit}Mi",
        MODE: "sm-sharing",
        DEVICES: ", ".join(devices),
        "sublet/on-reclaim": on_reclaim.value,
        "sublet/sm-limit": f"{sm_limit}%",
    }
    assert read_fraction(annotations, "app") == Fraction(
        request * MIB,
        limit * MIB,
        Mode.SM_SHARING,
        devices,
        on_reclaim=on_reclaim,
        sm_limit=sm_limit,
    )
