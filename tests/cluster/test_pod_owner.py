"""A Pod's owner follows the manual, with a service account that can view one namespace."""

import json
import os
import re
import shlex

import pytest
import yaml

from support import OK, OUT_OF_MEMORY, eventually
from support.chart import ROOT, Release, condition_becomes, kubeconfig_of, run
from support.cluster import NODE, Pods, api, fraction, kubectl, new_namespace
from support.parking import UNIT

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def release():
    release = Release()
    try:
        release.install("--set=options.simulate=1x2Gi", "--set-json=options.returnDelay=0.1")
        condition_becomes("True", "AllDaemonsReady")
        yield release
    finally:
        release.close()


@pytest.fixture
def teams(release):
    teams = [Pods(release, new_namespace(name)) for name in ("ours", "theirs")]
    yield teams
    for pods in teams:
        pods.close()


def as_owner_of(pods, release, tmp_path):
    """Returns what runs a command line with the wheel's plugin, and those rights alone."""
    here = f"--namespace={pods.namespace}"
    kubectl("create", "role", "viewer", here, "--verb=get,list", "--resource=pods,events")
    account = f"--serviceaccount={pods.namespace}:default"
    kubectl("create", "rolebinding", "viewer", here, "--role=viewer", account)
    config = kubeconfig_of("default", tmp_path / "kubeconfig", here)
    kubectl("config", "set-context", "--current", here, f"--kubeconfig={config}")
    path = f"{release.venv}/bin:{os.environ['PATH']}"
    variables = os.environ | {"KUBECONFIG": str(config), "PATH": path}
    return lambda line, **options: run(*shlex.split(line), env=variables, **options)


def from_the_manual(start):
    manual = (ROOT / "docs/your-pod.md").read_text()
    return re.search(rf"^{start}.*", manual, re.M)[0]


def conditions(pods, name):
    return {each["type"]: each for each in pods.get(name)["status"]["conditions"]}


def gets_traffic(pods):
    path = f"/apis/discovery.k8s.io/v1/namespaces/{pods.namespace}/endpointslices"
    ends = (end for each in api("GET", path)["items"] for end in each.get("endpoints") or ())
    return any(end["conditions"]["ready"] for end in ends)


def test_an_owner_sees_that_they_borrow_are_next_and_were_parked(release, teams, tmp_path):
    ours, theirs = teams
    ask = as_owner_of(ours, release, tmp_path)
    top = from_the_manual("kubectl sublet top")
    explain = from_the_manual("kubectl sublet explain POD").replace("POD", ours.name("ranker"))
    deployment, service = yaml.safe_load_all((ROOT / "deploy/examples/service.yaml").read_text())
    gates = deployment["spec"]["template"]["spec"]["readinessGates"]
    pod = ours.manifest("ranker", fraction(2 * UNIT, 12 * UNIT), readinessGates=gates)
    pod["metadata"]["labels"] |= service["spec"]["selector"]
    api("POST", f"/api/v1/namespaces/{ours.namespace}/services", service)
    api("POST", ours.path, pod)
    ranker = ours.accept("ranker").holding(9 * UNIT)
    owner = theirs.worker("owner", fraction(12 * UNIT)).holding(0)

    eventually(lambda: gets_traffic(ours))
    eventually(lambda: conditions(ours, "ranker")["sublet/Borrowing"]["status"] == "True", 30)
    _, row = ask(top).stdout.splitlines()
    assert row.split()[-3:] == ["next", "0", f"{ours.name('ranker')}/main"]
    assert "is the next to give it back" in " ".join(ask(explain).stdout.split())
    assert ranker.plain(8 * UNIT) == OUT_OF_MEMORY
    assert "limit" in ours.event("ranker", "AllocationRefused")

    assert owner.plain(10 * UNIT) == OK
    eventually(lambda: not gets_traffic(ours))
    parked = conditions(ours, "ranker")["sublet/Parked"]
    assert (parked["status"], parked["reason"]) == ("True", "Spilled")
    assert "a tenant outside this namespace needed" in parked["message"]
    advice = re.search(r"Details: (.*?),", ours.event("ranker", "Spilled"))[1]
    story = " ".join(ask(advice).stdout.split())
    assert all(word in story for word in ("Parked: main has", "Spilled:", "AllocationRefused:"))
    assert theirs.namespace not in story + ask(f"{top} --json").stdout
    assert "forbidden" in ask(f"{top} --all-namespaces", check=False).stderr

    everything = run(release.venv / "bin/kubectl-sublet", "top", "-A").stdout
    assert everything.startswith(f"{NODE}, GPU 0: Pods request")
    assert ours.tenant_name("ranker") in everything and theirs.tenant_name("owner") in everything

    owner.free_all()
    eventually(lambda: gets_traffic(ours))
    [share] = json.loads(ask(f"{top} --json").stdout)
    assert (share["parked_bytes"], share["request_bytes"]) == (0, 2 * UNIT)
