import re
from pathlib import Path

import yaml

from sublet_simulator import faults
from support import eventually
from support.prometheus import (
    ROOT,
    dashboard_queries,
    discover,
    needs_prometheus,
    promtool,
    scraping,
)

CASES = Path(__file__).with_name("alert-cases.yaml")


@needs_prometheus
def test_each_alert_fires_when_it_should_and_only_then():
    promtool("test", "rules", CASES)


@needs_prometheus
def test_a_node_whose_daemon_is_gone_raises_the_alert_and_counts_as_unready(start_daemon, tmp_path):
    stays, goes = (start_daemon(f"--node-name={name}") for name in ("stays", "goes"))
    [unready] = dashboard_queries()["Nodes not ready"]
    with scraping(tmp_path, stays, goes) as query:

        def state():
            down = query('ALERTS{alertname="SubletDown", alertstate="firing"}')
            return [each["metric"]["node"] for each in down], query(unready)[0]["value"][1]

        eventually(lambda: len(query("sublet_up")) == 2 and state() == ([], "0"))
        discover(tmp_path, stays)
        goes.stop()
        eventually(lambda: len(query("up")) == 1 and state() == (["goes"], "1"))
        faults.lose_gpu(stays.simulator, 1)
        eventually(lambda: state() == (["goes"], "2"))
        discover(tmp_path, stays, start_daemon("--node-name=goes"))  # at another address
        eventually(lambda: state() == ([], "1"))


def test_each_alert_has_a_case_and_a_runbook():
    [group] = yaml.safe_load((ROOT / "deploy/alerts.yaml").read_text())["groups"]
    alerts = [rule["alert"] for rule in group["rules"]]
    assert re.findall(r"^## (\w+)", (ROOT / "docs/runbooks.md").read_text(), re.M) == alerts
    assert re.findall(r"alertname: (\w+)", CASES.read_text()) == alerts
