import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from sublet.node.grant import Grant
from sublet.node.tenant import Binding, Tenant
from sublet.reporting.subjects import Container, Subject
from sublet.settings import Engine
from sublet.telemetry import metering
from sublet.telemetry.utilization import percent_by_pid
from sublet_simulator import faults
from sublet_statemachine.admission import Share
from sublet_statemachine.fraction import Fraction
from sublet_statemachine.usage import Gpu, Holding, Process, Usage
from support import GIB, OUT_OF_MEMORY, eventually
from support.scenes import reclaim
from support.scraping import Scrape

GPU = Gpu("GPU-0", 0, "model", 16 * GIB, 16 * GIB)


def test_a_tenants_figures_match_status_and_its_peak_stays(simulated):
    name = 'a "b" \\ {c}'
    worker = simulated.tenant(name, 2 * GIB, 6 * GIB).holding(4 * GIB)
    assert worker.plain(4 * GIB) == OUT_OF_MEMORY
    used = simulated.tenants()[name]["used_bytes"]
    scrape = Scrape(simulated)
    expected = {"request": 2 * GIB, "limit": 6 * GIB, "used": used, "borrowed": used - 2 * GIB}
    for figure, size in expected.items():
        assert scrape.by_tenant(f"sublet_tenant_{figure}_bytes") == {name: size}
    assert scrape.value("sublet_tenant_info", enforced_by="guard,watchdog") == 1
    assert scrape.value("sublet_gpu_mode", gpu="0", mode="time-slicing") == 1
    assert scrape.value("sublet_gpu_free_bytes", gpu="0") == simulated.gpu()["free_bytes"]
    assert "gpu_fractioning" not in scrape.text
    eventually(lambda: Scrape(simulated).value("sublet_tenant_refused_allocations_total") == 1)

    worker.free_all()
    simulated.status()
    scrape = Scrape(simulated)
    assert scrape.value("sublet_tenant_used_bytes") == used - 4 * GIB
    assert scrape.value("sublet_tenant_peak_bytes") == used


def test_tenants_of_one_name_share_one_series(simulated):
    simulated.tenant("twin", GIB)
    simulated.tenant("twin", 2 * GIB)
    assert Scrape(simulated).value("sublet_tenant_request_bytes") == 3 * GIB


def test_a_reclaim_is_counted_and_series_leave_with_their_tenants(daemon):
    def series_with_no_tenants():
        daemon.end_tenants()
        eventually(lambda: daemon.gpu()["state"] == "idle")
        return {(s.name, *s.labels.items()) for s in Scrape(daemon).samples}

    assert Scrape(daemon).value("sublet_victims_total", cause="reclaim", action="terminate") == 0
    reclaim(daemon)
    eventually(lambda: Scrape(daemon).value("sublet_claims_total", outcome="served") == 1)
    scrape = Scrape(daemon)
    assert scrape.value("sublet_victims_total", cause="reclaim", action="terminate") == 1
    assert scrape.value("sublet_reclaim_duration_seconds_count") == 1
    assert scrape.value("sublet_broken_guarantees_total") == 0

    before = series_with_no_tenants()
    reserved = Scrape(daemon).value("sublet_namespace_reserved_byte_seconds_total")
    for number in range(3):
        assert daemon.sublet("exec", "--request=1Gi", f"--name=job{number}", "true").returncode == 0
    assert series_with_no_tenants() == before
    assert Scrape(daemon).value("sublet_namespace_reserved_byte_seconds_total") > reserved


def test_what_is_unknown_is_absent(daemon):
    daemon.tenant("job", GIB).holding(0)
    faults.lose_gpu(daemon.simulator, 1)
    eventually(lambda: Scrape(daemon).value("sublet_gpu_lost", gpu="1"))
    assert Scrape(daemon).value("sublet_gpu_free_bytes", gpu="1") is None
    assert "no figures for this GPU" in daemon.sublet("status").stdout

    faults.hang_nvml(daemon.simulator)
    eventually(lambda: Scrape(daemon).value("sublet_gpu_data_age_seconds", gpu="0") > 1.1)
    scrape = Scrape(daemon)
    assert not scrape.all("sublet_tenant_used_bytes") + scrape.all("sublet_gpu_free_bytes")
    assert scrape.value("sublet_tenant_request_bytes") == GIB
    assert scrape.value("sublet_check_ok", check="nvml") == 0
    assert "Stale" in daemon.sublet("status").stdout


def test_under_mps_only_the_server_has_a_utilization(simulated):
    worker = simulated.tenant("client", GIB, None, "--mode=sm-sharing").holding(0)

    def server_is_busy():
        worker.evaluate("launch(), cuda.cuCtxSynchronize()")
        return Scrape(simulated).value("sublet_gpu_mps_sm_utilization_percent", gpu="0")

    eventually(server_is_busy)
    scrape = Scrape(simulated)
    assert not scrape.all("sublet_tenant_sm_utilization_percent")
    assert scrape.value("sublet_tenant_used_bytes") > 0
    assert scrape.value("sublet_mps_state", state="running") == 1


def test_a_missing_sample_counts_as_idle():
    assert percent_by_pid([(1, 10, 80), (1, 20, 40), (2, 20, 50)]) == {1: 60, 2: 25}


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now, time=time.time)
    monkeypatch.setattr(metering, "time", clock)
    return clock


def pod(namespace):
    subject = Subject.of(Container(namespace, "pod", "uid", "main", "id"))
    shares = {GPU.uuid: Share(10, 100)}
    return Tenant(
        namespace,
        Grant(subject, Fraction(10, 100), shares, Engine.GUARD, 0),
        Binding(None, None, None),
    )


def charges(meters):
    return {(p.labels["namespace"], p.instrument): p.value for p in meters.points()}


def test_a_short_job_is_charged_and_a_time_without_figures_is_not(clock):
    meters, tenant = metering.Metering(), pod("team")
    usage = Usage(GPU, 0, 0, {"team": Holding("team", "", 10, 100, 100, 0, (Process(1, 30),))})
    meters.arrive(tenant)
    for clock.now in (0, 0.5, 60.5):  # the second figure is good for one second
        measured = replace(usage, measured_at=clock.now)
        meters.measure(SimpleNamespace(uuid=GPU.uuid, usage=measured))
    clock.now = 61
    meters.depart(tenant)
    clock.now = 100
    assert {key: value for key, value in charges(meters).items() if value} == {
        ("team", metering.RESERVED): 10 * 61,
        ("team", metering.USED): 30 * 2,
        ("team", metering.BORROWED): 20 * 2,
    }


def test_namespaces_that_have_emptied_are_bounded_and_then_forgotten(clock):
    meters = metering.Metering()
    for namespace in ["back", *map(str, range(1000))]:
        meters.arrive(tenant := pod(namespace))
        meters.depart(tenant)
        if namespace == "back":
            meters.arrive(pod("back"))
    assert len(charges(meters)) == 6 * (metering.MOST_LINGERING + 1)
    clock.now = metering.LINGER_SECONDS
    assert {namespace for namespace, _ in charges(meters)} == {"back"}
