import pytest

from support import eventually
from support.scraping import Scrape
from support.turns import busy, contender


def test_time_used_and_held_is_in_status_metrics_and_chargeback(daemon):
    terms = "--compute-request=20", "--compute-limit=25", "--urgent"
    [worker] = busy(contender(daemon, "capped", *terms))
    daemon.tenant("elsewhere", 1 << 30, gpu=1)
    eventually(lambda: daemon.tenants()["capped"]["compute_held_seconds"] > 1)
    row = daemon.sublet("status").stdout.split("MET  TENANT\n")[1].splitlines()[0].split()
    assert row[:2] + row[4:] == ["20", "25", "yes", "capped", "(urgent)"]
    worker.rest()
    eventually(lambda: not daemon.tenants()["capped"]["compute_used_percent"])

    shown, scrape = daemon.tenants()["capped"], Scrape(daemon)
    done = worker.evaluate("len(finished) * batch_seconds")
    assert shown["compute_used_seconds"] == pytest.approx(done, rel=0.5)
    assert daemon.tenants(1)["elsewhere"]["compute_used_seconds"] is None
    for figure in ("used", "held"):
        seconds = pytest.approx(shown[f"compute_{figure}_seconds"], abs=0.001)
        assert scrape.by_tenant(f"sublet_tenant_compute_{figure}_seconds_total") == {
            "capped": seconds
        }
        assert scrape.value(f"sublet_namespace_compute_{figure}_seconds_total") == seconds
    assert scrape.by_tenant("sublet_tenant_compute_request_met") == {"capped": 1}
    assert scrape.value("sublet_gpu_compute_guaranteed_percent", gpu="0") == 20
    assert scrape.value("sublet_namespace_compute_reserved_seconds_total") > 0.2
