"""What `sublet check` finds beyond the node's own reading, and how it takes folders."""

import json
import os
import re
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from sublet.cli.check import check

REQUEST = "nvidia.com/container.app.gpu-memory.request"
LIMIT = "nvidia.com/container.app.gpu-memory.limit"
DEVICES = "nvidia.com/container.app.gpus.devices"
SECOND = "nvidia.com/container.side.gpu-memory.request"
EXAMPLES = Path(__file__).parents[3] / "deploy/examples"


def pod(annotations, limits=None, **spec):
    containers = [{"name": "app", "resources": {"limits": limits or {}}}, {"name": "side"}]
    spec = {"schedulerName": "kai-scheduler", "containers": containers} | spec
    metadata = {"name": "ranker", "annotations": annotations}
    return yaml.safe_dump({"kind": "Pod", "metadata": metadata, "spec": spec})


def run(*arguments, text=None):
    return CliRunner().invoke(check, list(map(str, arguments)), text, catch_exceptions=False)


@pytest.mark.parametrize(
    ("manifest", "placement", "cause"),
    [
        (pod({REQUEST: "6Gi"}), "annotations", None),
        (pod({REQUEST: "6Gi"}, schedulerName=None), "annotations", "set schedulerName"),
        (pod({"gpu-fraction": "0.5"}, schedulerName=None), "annotations", "set schedulerName"),
        (pod({REQUEST: "6Gi", DEVICES: "GPU-a"}, schedulerName=None), "annotations", None),
        (pod({REQUEST: "6Gi", SECOND: "1Gi"}), "annotations", "one fractional container"),
        (pod({REQUEST: "6Gi"}, {"nvidia.com/gpu": 1}), "annotations", "no fraction beside"),
        (pod({}, {"nvidia.com/gpu": 1}, schedulerName=None), "annotations", None),
        (pod({REQUEST: "6Gi", SECOND: "1Gi"}, schedulerName=None), "dra", None),
        (pod({"gpu-fraction": "0.5"}, schedulerName=None), "dra", None),
        (pod({"gpu-fraction": "1"}, schedulerName=None), "dra", None),
        (pod({REQUEST: "6Gi"}), "dra", "remove schedulerName"),
        (pod({REQUEST: "6Gi"}, schedulerName=None, nodeName="a"), "dra", "nodeName"),
    ],
    ids=range(12),
)
def test_a_pod_that_no_scheduler_would_place_fails_only_under_strict(manifest, placement, cause):
    assert run("-", f"--placement={placement}", text=manifest).exit_code == 0
    strict = run("-", f"--placement={placement}", "--strict", text=manifest)
    assert strict.exit_code == bool(cause)
    assert not cause or re.search(f"^warning: .*no scheduler would .*{cause}", strict.stderr)


@pytest.mark.parametrize(
    ("annotations", "is_too_small"),
    [
        ({REQUEST: "256Mi"}, True),
        ({"gpu-memory": "400"}, True),
        ({REQUEST: "256Mi", LIMIT: "4Gi"}, False),
        ({REQUEST: "750Mi"}, False),
    ],
)
def test_a_limit_must_hold_a_context(annotations, is_too_small):
    result = run("-", "--strict", text=pod(annotations))
    assert result.exit_code == ("CUDA context" in result.stderr) == is_too_small


@pytest.mark.parametrize(
    ("annotations", "fix"),
    [
        *(({"gpu-fraction": text}, "did you mean '0.5'?") for text in ("50", "50%", "0,5", " .5")),
        *(({"gpu-fraction": text}, "above 0") for text in ("0", "-0.5", "1.5", "nan", "", "1e999")),
        ({"gpu-fraction": "1"}, "for a whole GPU"),
        ({"gpu-fraction": "0.5", "gpu-fraction.limit": "0.4"}, "needs a smaller"),
        ({"gpu-fraction": "0.5", "gpu-memory": "4000"}, "keep one"),
        ({"gpu-fraction": "0.5", "gpu-fraction-num-devices": "0"}, "whole number of GPUs"),
        ({"gpu-fraction": "0.5", "gpu-fraction-container-name": "ap"}, "no container named"),
        ({"gpu-memory": "4Gi"}, "whole number of MiB"),
    ],
)
def test_a_bad_value_of_the_schedulers_keys_is_an_error(annotations, fix):
    result = run("-", text=pod(annotations))
    assert result.exit_code == 1 and fix in result.stderr


@pytest.mark.parametrize(
    ("limits", "equivalent"),
    [
        ({"gpu": 1, "gpumem": 3000}, {REQUEST: "3000Mi"}),
        ({"gpu": 2, "gpumem": "10k"}, {REQUEST: "10000Mi", "gpu-fraction-num-devices": "2"}),
        (
            {"gpumem-percentage": 35, "gpucores": "30"},
            {"gpu-fraction": "0.35", "sublet/compute-request": "30", "sublet/compute-limit": "30"},
        ),
    ],
)
def test_the_equivalent_of_hamis_resources_passes_the_check(limits, equivalent):
    limits = {f"nvidia.com/{name}": value for name, value in limits.items()}
    result = run("-", "--strict", text=pod({}, limits))
    assert result.exit_code == 1 and "HAMi" in result.stderr
    assert yaml.safe_load(re.search("{.*}", result.stderr)[0]) == equivalent
    assert run("-", "--strict", text=pod(equivalent)).exit_code == 0


def test_a_folder_is_read_through_and_what_is_no_manifest_is_passed_over(tmp_path):
    files = {
        "b/deep/one.YML": pod({REQUEST: "2Gi"}),
        "a.yaml": pod({REQUEST: "1Gi"}),
        "tags.json": '["a", "b"]',
        "empty.yaml": "",
        "notes.txt": "{{",
        ".git/x.yaml": "{{",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "b/loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe.yaml")
    result = run(tmp_path, "--json", "--strict")
    assert (result.exit_code, result.stderr) == (0, "")
    assert [row["request_mib"] for row in json.loads(result.stdout)] == [1024, 2048]

    (tmp_path / "b/bad.yaml").write_text(pod({REQUEST: "6GB"}))
    assert run(tmp_path).stderr.startswith(f"error: {tmp_path}/b/bad.yaml: Pod ranker: ")


def test_a_folder_of_which_nothing_was_checked_says_so(tmp_path):
    assert "no file in it" in run(tmp_path).stderr and run(tmp_path, "--strict").exit_code == 1
    chart = run(EXAMPLES.with_name("chart"))
    assert chart.exit_code == 0 and "helm template" in chart.stderr
