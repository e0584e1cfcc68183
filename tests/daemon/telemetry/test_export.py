import pytest

from sublet.reporting.backlog import Backlog
from sublet.telemetry import otlp
from support import GIB, eventually
from support.collector import Collector, attributes
from support.daemon import free_port
from support.scenes import reclaim
from support.scraping import Scrape


@pytest.fixture
def collector():
    with Collector() as collector:
        yield collector


def test_stopping_sends_what_is_left_under_the_users_service_name(start_daemon, collector):
    never = {"OTEL_BSP_SCHEDULE_DELAY": "3600000", "OTEL_METRIC_EXPORT_INTERVAL": "3600000"}
    daemon = start_daemon(environment=collector.environment | never | {"OTEL_SERVICE_NAME": "gpus"})
    trace_id = reclaim(daemon)
    assert daemon.sublet("exec", "--request=99Gi", "true").returncode == 1
    assert not collector.traces
    assert daemon.stop() == 0

    assert "terminate" in {span.name for span in collector.spans(trace_id)}
    [refusal] = collector.spans(daemon.notices("Refused")[0]["trace_id"])
    assert (refusal.name, refusal.status.code) == ("admission", refusal.status.STATUS_CODE_ERROR)
    [change] = collector.spans(daemon.notices("ModeChanged")[0]["trace_id"])
    assert attributes(change)["sublet.outcome"] == "time-slicing"
    assert attributes(collector.traces[0].resource)["service.name"] == "gpus"
    metrics = collector.latest_metrics()
    [request] = metrics["sublet.tenant.request"].gauge.data_points
    assert (attributes(request)["tenant"], request.as_int) == ("owner", 9 * GIB)
    assert metrics["sublet.reclaim.duration"].histogram.data_points[0].count == 1
    assert metrics["sublet.namespace.used_byte_seconds"].sum.is_monotonic


def test_an_mps_restart_is_traced(start_daemon, collector):
    daemon = start_daemon("--mps-timeout=6", environment=collector.environment)
    daemon.tenant("client", GIB, None, "--mode=sm-sharing").holding(0)
    daemon.mps_processes()[0].send(9)
    trace_id = daemon.await_notices("MpsRecovered")[0]["trace_id"]
    eventually(lambda: {s.name for s in collector.spans(trace_id)} == {"MPS restart", "fault"})
    assert Scrape(daemon).value("sublet_mps_restarts_total") == 1


def test_a_collector_that_never_answers_holds_nothing_up(start_daemon, collector):
    collector.answering.clear()
    daemon = start_daemon(environment=collector.environment | {"OTEL_EXPORTER_OTLP_TIMEOUT": "600"})
    daemon.tenant("first", GIB)
    eventually(lambda: collector.traces and collector.metrics)  # both exporters hang from here on
    reclaim(daemon)
    assert Scrape(daemon).value("sublet_tenant_request_bytes", tenant="owner") == 9 * GIB
    assert daemon.stop() == 0


def test_a_dead_collector_costs_one_warning(start_daemon, collector):
    dead = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}",
        "OTEL_EXPORTER_OTLP_TIMEOUT": "0.1",
    }
    daemon = start_daemon(environment=collector.environment | dead)
    reclaim(daemon)
    assert daemon.stop() == 0
    assert daemon.log_text().count('"level": "warning"') == len(daemon.notices("Reclaimed")) + 1


async def test_a_backlog_keeps_only_the_newest_and_outlives_a_failure():
    handled = []
    backlog = Backlog(lambda story: handled.append(1 / story), 2)
    for story in (1, 2, 4, 5):
        backlog.add(story)
    await backlog.flush()
    backlog.add(0)
    await backlog.flush()
    assert handled == [0.25, 0.2]


@pytest.mark.parametrize(
    ("variables", "traces", "metrics"),
    [
        ({}, False, False),
        ({"EXPORTER_OTLP_TRACES_ENDPOINT": "http://127.0.0.1:1"}, True, False),
        ({"EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1", "TRACES_EXPORTER": "none"}, False, True),
        ({"EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1", "SDK_DISABLED": "true"}, False, False),
    ],
)
def test_only_what_is_asked_for_is_exported(monkeypatch, variables, traces, metrics):
    monkeypatch.setattr("os.environ", {f"OTEL_{key}": value for key, value in variables.items()})
    assert (bool(otlp.span_exporter()), bool(otlp.metric_exporter())) == (traces, metrics)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OTEL_SDK_DISABLED", "true"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "0"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "0"),
        ("OTEL_METRICS_EXEMPLAR_FILTER", "nonsense"),
        ("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "nonsense"),
    ],
)
def test_no_variable_takes_more_than_the_export_away(start_daemon, collector, name, value):
    daemon = start_daemon(environment=collector.environment | {name: value})
    daemon.tenant("tenant", GIB)
    assert Scrape(daemon).value("sublet_admissions_total", outcome="admitted") == 1
    assert daemon.stop() == 0
    assert ("nothing is exported" in daemon.log_text()) is (name != "OTEL_SDK_DISABLED")
    assert not collector.traces
