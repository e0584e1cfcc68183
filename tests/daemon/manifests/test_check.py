import json
import subprocess
import sys

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from sublet.cli.check import check
from sublet.manifests import reading
from sublet.manifests.reading import LARGEST_FILE

REQUEST = "nvidia.com/container.app.gpu-memory.request"
LIMIT = "nvidia.com/container.app.gpu-memory.limit"
MODE = "nvidia.com/container.app.gpu-compute.mode"
DEVICES = "nvidia.com/container.app.gpus.devices"
ROW = {
    "container": "app",
    "request_mib": 6144,
    "limit_mib": 6144,
    "mode": "time-slicing",
    "devices": [],
}
POD_YAML = f"""\
kind: Pod
metadata:
  name: ranker
  annotations:
    {REQUEST}: 6Gi
spec:
  schedulerName: kai-scheduler
  containers:
    - name: app
"""


def template(annotations=None):
    return {
        "metadata": {"annotations": {REQUEST: "6Gi"} if annotations is None else annotations},
        "spec": {"schedulerName": "ours", "containers": [{"name": "app"}, {"name": "sidecar"}]},
    }


def pod(annotations=None, name="ranker"):
    manifest = {"kind": "Pod", **template(annotations)}
    manifest["metadata"]["name"] = name
    return manifest


def workload(kind, spec, **metadata):
    return {"kind": kind, "metadata": {"name": "ranker", **metadata}, "spec": spec}


def run(manifest, *options, env=None):
    content = manifest if isinstance(manifest, str | bytes) else yaml.safe_dump(manifest)
    return CliRunner().invoke(check, ["-", *options], content, env=env, catch_exceptions=False)


def rows(manifest, *options, env=None):
    result = run(manifest, "--json", *options, env=env)
    assert (result.exit_code, result.stderr) == (0, "")
    return json.loads(result.stdout)


def errors(manifest, *options, env=None):
    result = run(manifest, *options, env=env)
    assert result.exit_code == 1
    return result.stderr


def warnings(manifest, *options):
    result = run(manifest, "--json", *options)
    assert (result.exit_code, json.loads(result.stdout)) == (0, [])
    return result.stderr


def test_json_lists_each_fractional_container_with_devices_as_written():
    devices = ["k8s.device-plugin.nvidia.com/gpu=GPU-b", "GPU-a"]
    manifest = pod({REQUEST: "6Gi", LIMIT: "10G", MODE: "sm-sharing", DEVICES: ",".join(devices)})
    manifest["metadata"]["annotations"]["nvidia.com/container.warm.gpu-memory.limit"] = "1Gi"
    manifest["spec"]["initContainers"] = [{"name": "warm"}]
    assert rows(manifest) == [
        ROW | {"container": "warm", "request_mib": 1024, "limit_mib": 1024},
        ROW | {"limit_mib": 9537, "mode": "sm-sharing", "devices": devices},
    ]


def test_table():
    shared = {LIMIT: "512Mi", MODE: "sm-sharing", DEVICES: "GPU-a,GPU-b", "sublet/sm-limit": "30"}
    job = workload("Job", {"template": template(shared)}, namespace="ml")
    assert run(yaml.safe_dump_all([pod(), job])).stdout.splitlines() == [
        "CONTAINER  REQUEST  LIMIT  MODE            GPUS  OBJECT",
        "app        6Gi      6Gi    time-slicing    -     Pod ranker",
        "app        512Mi    512Mi  sm-sharing 30%  2     Job ml/ranker",
    ]


@pytest.mark.parametrize(
    "manifest",
    [
        *(
            workload(kind, {"template": template()})
            for kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job")
        ),
        workload("CronJob", {"jobTemplate": {"spec": {"template": template()}}}),
        workload("RayCluster", {"workerGroupSpecs": [{"template": template()}]}),
        {"kind": "List", "items": [{"kind": "Service"}, {"kind": "List", "items": [pod()]}]},
        {"kind": "PodList", "items": [template()]},
    ],
    ids=lambda manifest: manifest["kind"],
)
def test_pods_are_found_in(manifest):
    assert rows(manifest) == [ROW]


FORMS = {
    "empty documents": f"---\n# nothing\n---\n{POD_YAML}...\n---\n",
    "other kinds": f"kind: ConfigMap\ndata: {{at: 2024-13-45, op: =, x: !Ref y}}\n---\n{POD_YAML}",
    "crlf": POD_YAML.replace("\n", "\r\n"),
    "utf-8 mark": POD_YAML.encode("utf-8-sig"),
    "joined marks": f"\ufeffkind: Service\n---\n\ufeff{POD_YAML}",
    "utf-16": POD_YAML.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + POD_YAML).encode("utf-16-be"),
    "json with tabs": json.dumps(pod(), indent="\t"),
    "json with surrogate pairs": json.dumps(pod({REQUEST: "6Gi", "note": "\N{ROCKET}"})),
    "json in utf-16": json.dumps(pod()).encode("utf-16"),
    "json stream": '{"kind": "Service"}\n' + json.dumps(pod()),
    "json array": json.dumps([pod()]),
    "flow style": yaml.safe_dump(pod(), default_flow_style=True),
    "tagged string": POD_YAML.replace("6Gi", "!!str 6442450944"),
    "harmless duplicate": POD_YAML + "  hostname: a\n  hostname: b\n",
    "merge keys": f"""
kind: Pod
x-defaults: [&first {{{LIMIT}: 6Gi}}, &second {{{LIMIT}: 9Gi, {REQUEST}: 1Gi}}, &name app]
metadata: {{annotations: {{{REQUEST}: 6Gi, <<: [*first, *second]}}}}
spec: {{schedulerName: kai-scheduler, containers: [{{name: *name}}]}}
""",
}


@pytest.mark.parametrize("form", FORMS)
def test_reads(form):
    assert rows(FORMS[form]) == [ROW]


def test_no_fractions_is_no_error():
    assert rows(pod({})) == []
    assert run(pod({})).stdout == "No fractional containers.\n"


def test_every_bad_value_is_named_with_its_file_and_object(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = pod({REQUEST: "6GB", MODE: "mps"}, "one"), pod({LIMIT: "4096"}, "two")
    (tmp_path / "a.yaml").write_text(yaml.safe_dump_all([first, second]))
    (tmp_path / "b.yaml").write_text(POD_YAML)
    result = CliRunner().invoke(check, ["--json", "a.yaml", "gone.yaml", "b.yaml"])
    assert (result.exit_code, json.loads(result.stdout)) == (1, [ROW])
    assert [line.split(": ")[:4] for line in result.stderr.splitlines()] == [
        ["error", "a.yaml", "Pod one", REQUEST],
        ["error", "a.yaml", "Pod one", MODE],
        ["error", "a.yaml", "Pod two", LIMIT],
        ["error", "gone.yaml", "cannot read it", "No such file or directory"],
    ]


def test_one_of_several_templates_is_named_by_its_path():
    roles = {"Master": {"template": template()}, "Worker": {"template": template({LIMIT: "1"})}}
    assert "PyTorchJob ranker (spec.Worker.template)" in errors(workload("PyTorchJob", roles))


@pytest.mark.parametrize("value", ["6442450944", "5e9", "0.5", "true", "no"])
def test_an_unquoted_value_must_be_quoted(value):
    assert f"only strings as annotation values; quote it: '{value}'" in errors(
        POD_YAML.replace("6Gi", value)
    )


@pytest.mark.parametrize(("value", "text"), [(50, "50"), (True, "true")])
def test_a_json_value_must_be_a_string_too(value, text):
    assert f"quote it: '{text}'" in errors(json.dumps(pod({REQUEST: "6Gi", "other": value})))


def alias_bomb(wrap):
    levels = [f"a{n + 1}: &a{n + 1} {wrap % ', '.join([f'*a{n}'] * 9)}" for n in range(30)]
    return "\n".join(["a0: &a0 {k: v}", *levels])


REFUSED = {
    f"duplicate annotation '{REQUEST}'": POD_YAML.replace("6Gi", f"6Gi\n    {REQUEST}: 1Gi"),
    "duplicate key metadata.annotations": POD_YAML.replace("spec:", "  annotations: {}\nspec:"),
    "put '---' between objects": POD_YAML + "kind: Service\nmetadata: {}\nspec: {}\n",
    "duplicate key spec": '{"spec": {}, "spec": {}}',
    "two containers are named 'app'": POD_YAML + "    - name: app\n",
    "shorten the container's name": POD_YAML.replace("app", "a" * 35),
    "invalid quantity ''": POD_YAML.replace("6Gi", ""),
    "not lists or mappings": POD_YAML.replace("6Gi", "[6Gi]"),
    "must be a mapping": POD_YAML.replace(REQUEST, f"- {REQUEST}"),
    "256 KiB of annotations": POD_YAML.replace("6Gi", "x" * 300_000),
    "render it first": POD_YAML.replace("6Gi", "{{ .Values.size }}"),
    "line 3, column 1: not YAML or JSON": POD_YAML.replace("  name: r", "@name: r"),
    "indent with spaces": POD_YAML.replace("  name: r", "\tname: r"),
    "no-break spaces": POD_YAML.replace("kind: ", "kind:\N{NO-BREAK SPACE}"),
    "not a Kubernetes object": "Dear reader",
    "byte 5 is not text": b"# caf\xe9\n",
    "control characters": POD_YAML + "\x1b[2J",
    "alias 'a' has no finished anchor": "a: &a [*a]",
    "bad % escape": "a: !%ed%a0%80 b",
    "more than 256 containers": POD_YAML + "".join(f"    - name: c{n}\n" for n in range(256)),
    "can only merge mappings": "<<: 1",
    "aliases add more than": alias_bomb("[%s]"),
    "4 MiB to the file": alias_bomb("{<<: [%s]}"),
    "nested more than 100": "[" * 200_000,
    "more than 100 levels": "- " * 200_000,
    "100 levels deep": '{"a":' * 200 + "1" + "}" * 200,
}


@pytest.mark.parametrize("message", REFUSED)
def test_refuses_with(message):
    assert message in errors(REFUSED[message])


def test_the_longest_container_name_that_fits_a_key_is_accepted():
    assert rows(POD_YAML.replace("app", "a" * 34)) == [ROW | {"container": "a" * 34}]


def test_a_huge_file_is_refused():
    assert "larger than 32 MiB" in errors(b" " * (LARGEST_FILE + 1))


@pytest.mark.parametrize("text", ["[" + "{}," * 60 + "{}]", "0 " * 101, "- a: b\n" * 51])
def test_more_values_than_fit_in_memory_are_refused(monkeypatch, text):
    monkeypatch.setattr(reading, "MOST_VALUES", 100)
    assert "values in one piece" in errors(text)


def test_commas_in_text_are_no_values(monkeypatch):
    monkeypatch.setattr(reading, "MOST_VALUES", 100)
    pod = yaml.safe_load(POD_YAML) | {"note": '\\"' + "," * 200}
    assert rows(json.dumps(pod)) == [ROW]


def test_annotations_on_the_deployment_itself_get_a_warning():
    misplaced = workload("Deployment", {"template": template({})}, annotations={REQUEST: "6Gi"})
    assert "move it to spec.template.metadata.annotations" in warnings(misplaced)
    copied = workload("Deployment", {"template": template()}, annotations={REQUEST: "6Gi"})
    assert rows(copied) == [ROW]


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ("---\n", "holds no objects"),
        (pod({"gpu-fraction": "0.5"}), "gpu-fraction is KAI Scheduler's key"),
        (pod({"gpu-memory": "3500"}), "turns it into a size later"),
        (pod({REQUEST + "s": "6Gi"}), f"did you mean '{REQUEST}'?"),
        (pod({MODE: "sm-sharing"}), "no container has a size"),
        (POD_YAML.replace("annotations", "labels"), "no effect in metadata.labels"),
        (POD_YAML.replace("containers", "container"), "nothing here has spec.containers"),
    ],
)
def test_warns(manifest, message):
    assert message in warnings(manifest)


def test_fail_open_turns_a_bad_value_into_a_warning():
    assert "invalid quantity '6GB'" in warnings(pod({REQUEST: "6GB"}), "--fail-open")


def test_options_come_from_flags_or_the_environment():
    custom = POD_YAML.replace("nvidia.com/container.", "example.org/ctr.")
    assert rows(custom, "--annotation-prefix", "example.org/ctr.") == [ROW]
    assert rows(custom, env={"SUBLET_ANNOTATION_PREFIX": "example.org/ctr."}) == [ROW]
    shared = pod({REQUEST: "6Gi", MODE: "sm-sharing"})
    assert "sm-sharing disabled" in errors(shared, "--no-sm-sharing")
    env = {"SUBLET_NO_SM_SHARING": "1", "SUBLET_FAIL_OPEN": "true", "SUBLET_JSON": "1"}
    assert json.loads(run(shared, env=env).stdout) == [ROW]


def test_names_stay_text():
    name = "[bold]\x1b]0;title\x07\n\ud800"
    result = run(json.dumps([pod(name=name), pod({REQUEST: "6GB"}, name)]))
    for output in (result.stdout, result.stderr):
        assert r"Pod [bold]\x1b]0;title\x07\n\ud800" in output


def test_closed_standard_input_is_an_error():
    code = "from sublet.cli.check import check; check(['-'])"
    command = ["sh", "-c", '"$0" -c "$1" <&-', sys.executable, code]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stderr == "error: standard input: cannot read it: it is closed\n"


def test_importing_the_command_does_not_import_yaml():
    code = "import sys, sublet.cli.check; sys.exit('yaml' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


WORDS = ["kind", "List", "items", "metadata", "annotations", "spec", "containers", "name", "app"]
words = st.sampled_from([*WORDS, REQUEST, "6Gi", "<<"])
trees = st.recursive(
    words | st.none() | st.booleans() | st.integers(),
    lambda children: st.lists(children) | st.dictionaries(words, children),
)
odd_pods = st.builds(
    lambda annotations, containers: {
        "metadata": {"annotations": annotations},
        "spec": {"containers": [{"name": "app"}, containers]},
    },
    trees,
    trees,
)
damaged = st.builds(
    lambda at, text: POD_YAML[:at] + text + POD_YAML[at:],
    st.integers(0, len(POD_YAML)),
    st.text("\n\t :-[]{}&*!|>'\"%#?<\\a1", max_size=6),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(st.binary() | damaged | (trees | odd_pods).map(yaml.safe_dump))
def test_any_input_gives_json_and_a_status_that_matches_the_errors(content):
    result = run(content, "--json")
    assert isinstance(json.loads(result.stdout), list)
    lines = result.stderr.splitlines()
    assert result.exit_code == any(line.startswith("error: ") for line in lines)
