import pytest
import yaml

from sublet.cli.run import run as run_command
from support.chart import CHART, ROOT, helm, run
from support.daemon import SUBLET


def render(values=None, *options):
    text = helm("template", "sublet", CHART, *options, values=values or {}).stdout
    return {
        (each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text) if each
    }


def daemon_pod(values=None, *options):
    return render(values, *options)["DaemonSet", "sublet"]["spec"]["template"]


def options_of(pod):
    """As the daemon reads them."""
    return run_command.make_context("run", [*pod["spec"]["containers"][0]["args"]]).params


@pytest.mark.parametrize("path", sorted(CHART.glob("values*.yaml")), ids=lambda path: path.name)
def test_lint_is_clean(path):
    helm("lint", "--strict", CHART, f"--values={path}")


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"stateDirectory": "/var/lib/sublet"}, "stateDirectory"),
        ({"options": {"claimTimout": 5}}, "claimTimout"),
        ({"options": {"engine": "Native"}}, "engine"),
        ({"options": {"hostBudget": "16 GB"}}, "hostBudget"),
        ({"stateDir": "/var/lib/my sublet"}, "stateDir"),
        ({"admissionPolicies": {"devices": {"schedulerAccounts": []}}}, "schedulerAccounts"),
    ],
)
def test_a_bad_value_is_refused_by_name(values, named):
    result = helm("template", CHART, values=values, check=False)
    assert result.returncode and named in result.stderr


def test_the_default_options_are_the_daemons_own():
    theirs, ours = run_command.make_context("run", []).params, options_of(daemon_pod())
    changed = {name for name in ours if ours[name] != theirs[name]}
    assert changed == {"listen", "nri_socket", "detach_mps", "host_budget"}


def test_every_option_reaches_the_daemon():
    defaults = yaml.safe_load((CHART / "values.yaml").read_text())["options"]
    options = {name: True for name, value in defaults.items() if value is False} | {
        "engine": "native",
        "claimTimeout": 0.5,
        "onReclaim": "suspend",
        "hostBudget": "8Gi",
        "returnDelay": 1,
        "suspendTimeout": 60,
        "mpsTimeout": 5,
        "annotationPrefix": "example.org/c.",
        "logLevel": "debug",
        "simulate": "1x1Gi",
    }
    assert options.keys() == defaults.keys()
    before = options_of(daemon_pod())
    after = options_of(daemon_pod({"options": options, "listenAddress": "::"}))
    assert sum(before[name] != after[name] for name in before) == len(options) + 1
    assert (after["listen"], after["claim_timeout"]) == (("::", 2112), 0.5)


@pytest.mark.parametrize(
    ("budget", "resources", "sizes"),
    [
        ("16Gi", {}, ("16576Mi", "17408Mi")),
        ("1.5G", {"limits": {"memory": 2 << 30}}, ("1623Mi", "3479Mi")),
        ("1Gi", {"limits": None, "requests": None}, ("1024Mi", None)),
        ("", {}, ("192Mi", "1Gi")),
    ],
)
def test_kubernetes_is_told_of_the_host_budget(budget, resources, sizes):
    pod = daemon_pod({"options": {"hostBudget": budget}, "resources": resources})
    given = pod["spec"]["containers"][0]["resources"]
    assert tuple(given.get(kind, {}).get("memory") for kind in ("requests", "limits")) == sizes


def test_cdi_takes_the_place_of_the_runtime_class():
    assert daemon_pod()["spec"]["runtimeClassName"] == "nvidia"
    pod = daemon_pod({"cdi": {"enabled": True}})
    assert "runtimeClassName" not in pod["spec"]
    assert "nvidia.cdi.k8s.io/container.sublet" in pod["metadata"]["annotations"]
    assert options_of(pod)["inject_cdi_device"]


def test_the_pod_monitor_finds_the_daemons_and_keeps_the_tenants_labels():
    objects = render({"podMonitor": {"enabled": True}})
    monitor = objects["PodMonitor", "sublet"]["spec"]
    pod = objects["DaemonSet", "sublet"]["spec"]["template"]
    [endpoint], [port] = monitor["podMetricsEndpoints"], pod["spec"]["containers"][0]["ports"]
    assert monitor["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    assert endpoint["honorLabels"]
    assert port == {"name": endpoint["port"], "containerPort": 2112}


def test_openshift_gets_constraints_for_the_daemons_account():
    objects = render({}, "--namespace=gpus", f"--values={CHART}/values-openshift.yaml")
    users = objects["SecurityContextConstraints", "sublet"]["users"]
    assert "system:serviceaccount:gpus:sublet" in users


@pytest.mark.parametrize(("wanted", "is_selected"), [("auto", False), (True, True)])
def test_the_operators_new_label_is_selected_only_where_it_is_known(wanted, is_selected):
    selector = daemon_pod({"driverClientLabel": wanted})["spec"]["nodeSelector"]
    assert ("nvidia.com/gpu.deploy.client" in selector) is is_selected


def test_the_stock_scheduler_is_a_choice():
    assert ("DeviceClass", "sublet") not in render()
    objects = render({"placement": "dra", "kubeletDir": "/data/kubelet"}, "--kube-version=1.36.2")
    pod = objects["DaemonSet", "sublet"]["spec"]["template"]
    assert (options_of(pod)["placement"], str(options_of(pod)["kubelet_dir"])) == (
        "dra",
        "/data/kubelet",
    )
    mounts = {each["mountPath"] for each in pod["spec"]["containers"][0]["volumeMounts"]}
    assert {"/data/kubelet/plugins_registry", "/data/kubelet/plugins/sublet"} <= mounts
    policy = objects["MutatingAdmissionPolicy", "sublet-pods"]
    assert policy["apiVersion"] == "admissionregistration.k8s.io/v1"
    assert "'/spec/runtimeClassName', value: \"nvidia\"" in str(
        policy["spec"]["mutations"][1]["jsonPatch"]["expression"]
    )
    old = helm("template", CHART, "--kube-version=1.33.0", values={"placement": "dra"}, check=False)
    assert "placement=dra needs Kubernetes 1.36" in old.stderr


def test_kubernetes_1_28_is_given_no_policy():
    off = {"devices": {"enabled": False}, "ownNode": {"enabled": False}}
    objects = render({"admissionPolicies": off}, "--kube-version=1.28.0")
    assert ("DaemonSet", "sublet") in objects
    assert [kind for kind, _ in objects if "Admission" in kind] == []


def test_the_port_can_be_closed_to_all_but_the_scraper():
    assert ("NetworkPolicy", "sublet") not in render()
    values = {"metrics": {"allowFrom": [{"podSelector": {"matchLabels": {"app": "prometheus"}}}]}}
    objects = render(values)
    policy, daemons = objects["NetworkPolicy", "sublet"]["spec"], objects["DaemonSet", "sublet"]
    assert policy["podSelector"] == daemons["spec"]["selector"]
    assert policy["ingress"] == [
        {"from": values["metrics"]["allowFrom"], "ports": [{"port": 2112}]}
    ]
    refused = helm("template", CHART, values=values | {"hostNetwork": True}, check=False)
    assert "does not apply with hostNetwork" in refused.stderr


def test_gke_gets_the_quota_that_a_critical_pod_needs():
    assert ("ResourceQuota", "sublet") not in render()
    quota = render({}, "--kube-version=v1.36.2-gke.100")["ResourceQuota", "sublet"]["spec"]
    assert quota["scopeSelector"]["matchExpressions"][0]["values"] == ["system-node-critical"]


def test_without_the_gpu_operator_none_of_its_labels_is_waited_for():
    pod = daemon_pod({}, f"--values={CHART}/values-k3s.yaml")["spec"]
    assert pod["nodeSelector"] == {"nvidia.com/gpu.present": "true"}
    assert "affinity" not in pod


def test_the_chart_names_this_release():
    version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    assert run(*SUBLET, "--version").stdout.split()[-1] == version


def test_the_examples_pass_the_check():
    result = run(*SUBLET, "check", *sorted((ROOT / "deploy/examples").iterdir()))
    assert len(result.stdout.splitlines()) == 6
    [warning] = result.stderr.splitlines()
    assert "half-a-gpu" in warning and "KAI Scheduler's key" in warning
