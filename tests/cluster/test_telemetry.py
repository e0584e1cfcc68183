"""What Pods look like from a collector, from Prometheus and to `sublet doctor`."""

import json
import re
from collections import Counter
from contextlib import suppress

import pytest

import sublet_simulator
from support import GIB, OK, eventually
from support.cluster import NODE, fraction, get, kubectl
from support.collector import Collector, attributes
from support.prometheus import ROOT, dashboard_queries, needs_prometheus, promtool, scraping
from support.scenes import reclaim
from support.scraping import Scrape
from support.turns import busy, contender

pytestmark = pytest.mark.cluster


def test_one_id_leads_from_the_event_to_the_trace_and_to_explain(start_on_cluster):
    with Collector() as collector:
        pods = start_on_cluster(environment=collector.environment)
        for name in ("first", "second"):
            pods.worker(name, fraction(2 * GIB, 16 * GIB)).holding(7 * GIB)
        pods.daemon.tenant("bystander", GIB).holding(0)
        pods.worker("owner", fraction(10 * GIB + GIB // 2)).holding(10 * GIB)
        [event] = eventually(lambda: pods.events("first", "Reclaimed"))
        trace_id = event["metadata"]["annotations"]["sublet/trace-id"]
        eventually(lambda: any(not span.parent_span_id for span in collector.spans(trace_id)))
        pods.daemon.stop()

    *steps, root = collector.spans(trace_id)
    assert (root.name, attributes(root)["sublet.outcome"]) == ("reclaim", "served")
    assert attributes(root)["k8s.pod.name"] == pods.name("owner")
    assert attributes(collector.traces[0].resource)["k8s.node.name"] == NODE
    names = [step.name for step in steps]
    assert names[0] == "blocked allocation" and names[-1] == "retry"
    assert names.index("choose victims") < names.index("terminate")
    assert "wait for memory" in names[names.index("terminate") :]
    for step in steps:
        assert step.parent_span_id == root.span_id
        assert root.start_time_unix_nano <= step.start_time_unix_nano <= step.end_time_unix_nano
    victims = [attributes(step) for step in steps if step.name == "terminate"]
    assert {victim["k8s.pod.name"] for victim in victims} == {*map(pods.name, ("first", "second"))}
    assert event["involvedObject"]["uid"] in {victim["k8s.pod.uid"] for victim in victims}
    notes = [note.name for note in steps[names.index("choose victims")].events]
    assert Counter(note.split()[0] for note in notes) == {"chose": 2, "spared": 1}
    assert any(re.match("spared bystander .* within its request", note) for note in notes)

    assert trace_id in event["message"] and trace_id in pods.output("second")
    assert {notice["trace_id"] for notice in pods.daemon.await_notices("Reclaimed")} == {trace_id}
    story = json.loads(pods.daemon.sublet("explain", trace_id, "--json").stdout)
    assert [step["name"] for step in story["steps"]] == names


@needs_prometheus
def test_prometheus_answers_every_query_of_the_dashboard(pods, tmp_path):
    daemon = pods.daemon
    with scraping(tmp_path, daemon) as query:
        pods.worker("pod", fraction(GIB, 2 * GIB)).holding(0)
        terms = "--mode=sm-sharing", "--compute-request=20", "--compute-limit=25"
        busy(contender(daemon, "client", *terms, gpu=1))
        reclaim(daemon)
        eventually(lambda: query("sublet_reclaim_duration_seconds_count"))
        daemon.switchboard.workers[-1].kill()
        reclaim(daemon)
        queries = [each for panel in dashboard_queries().values() for each in panel]
        with suppress(AssertionError):
            eventually(lambda: all(map(query, queries)))
        assert [each for each in queries if not query(each)] == []
        for name in set(re.findall(r"sublet_\w+", (ROOT / "deploy/alerts.yaml").read_text())):
            assert query(name), name
    scrape = Scrape(daemon)
    promtool("check", "metrics", stdin=scrape.text)
    manual = "".join(
        (ROOT / f"docs/{page}.md").read_text() for page in ("observability", "runbooks")
    )
    names = set(re.findall(r"^# TYPE ((?:sublet|gpu)_\w+)", scrape.text, re.M))
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_a_pod_has_upstreams_three_gauges(pods):
    worker = pods.worker("busy", fraction(GIB, 12 * GIB)).holding(GIB)
    prefix = "gpu_fractioning_gpu_"

    def is_busy():
        assert worker.launch() == OK
        scrape = Scrape(pods.daemon)
        return scrape.value(f"{prefix}sm_utilization_percent") and scrape

    scrape = eventually(is_busy)
    labels = {
        "namespace": "default",
        "pod": pods.name("busy"),
        "pod_uuid": get("pod", pods.name("busy"))["metadata"]["uid"],
        "gpu": "0",
        "gpu_uuid": sublet_simulator.uuid(0),
    }
    found = {s.name.removeprefix(prefix): s for s in scrape.samples if s.name.startswith(prefix)}
    assert [sample.labels for sample in found.values()] == [labels] * 3
    used = pods.daemon.tenants()[pods.tenant_name("busy")]["used_bytes"]
    assert found["memory_used_bytes"].value == used
    normalized = min(100, found["sm_utilization_percent"].value / 0.75)
    assert found["sm_utilization_percent_normalized"].value == pytest.approx(normalized)
    assert scrape.value("sublet_namespace_used_byte_seconds_total", namespace="default") > 0


def test_doctor_checks_the_runtime_and_names_missing_permissions(pods, tmp_path):
    healthy = pods.daemon.sublet("doctor")
    assert healthy.returncode == 0, healthy.stdout
    assert "ok    runtime  connected to containerd" in healthy.stdout
    assert "ok    RBAC" in healthy.stdout

    pods.daemon.stop()
    account = pods.name("powerless")
    kubectl("create", "serviceaccount", account)
    config = json.loads(kubectl("config", "view", "--raw", "--flatten", "-ojson"))
    for user in config["users"]:
        user["user"] = {"token": kubectl("create", "token", account).strip()}
    (tmp_path / "config").write_text(json.dumps(config))
    result = pods.daemon.sublet("doctor", "--simulate=1x8Gi", f"--kubeconfig={tmp_path}/config")
    assert result.returncode == 1
    assert "FAIL  RBAC     the account may not list pods" in result.stdout
    assert "ok    runtime  NRI listens" in result.stdout
