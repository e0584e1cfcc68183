import re
from pathlib import Path

import yaml

from support.prometheus import ROOT, needs_prometheus, promtool

CASES = Path(__file__).with_name("alert-cases.yaml")


@needs_prometheus
def test_each_alert_fires_when_it_should_and_only_then():
    promtool("test", "rules", CASES)


def test_each_alert_has_a_case_and_a_runbook():
    [group] = yaml.safe_load((ROOT / "deploy/alerts.yaml").read_text())["groups"]
    alerts = [rule["alert"] for rule in group["rules"]]
    assert re.findall(r"^## (\w+)", (ROOT / "docs/runbooks.md").read_text(), re.M) == alerts
    assert re.findall(r"alertname: (\w+)", CASES.read_text()) == alerts
