"""A real Prometheus, and promtool."""

import json
import re
import shutil
import subprocess
import urllib.parse
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.daemon import OPENER, free_port

ROOT = Path(__file__).parents[2]

needs_prometheus = pytest.mark.skipif(
    not (shutil.which("prometheus") and shutil.which("promtool")),
    reason="needs prometheus and promtool on the PATH",
)


def promtool(*arguments, stdin=None):
    result = subprocess.run(["promtool", *arguments], input=stdin, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def dashboard_queries():
    """By panel."""
    panels = json.loads((ROOT / "deploy/dashboard.json").read_text())["panels"]
    variables = {"$instance": ".*", "$__rate_interval": "1m", "$__range": "1h"}
    return {
        panel["title"]: [
            re.sub(r"\$\w+", lambda name: variables[name[0]], target["expr"])
            for target in panel["targets"]
        ]
        for panel in panels
    }


def discover(folder, *daemons):
    """As in Kubernetes, a daemon that is no longer listed has no `up` at all."""
    targets = [{"targets": [f"127.0.0.1:{daemon.port}" for daemon in daemons]}]
    (folder / "draft").write_text(json.dumps(targets))
    (folder / "draft").replace(folder / "targets.json")


@contextmanager
def scraping(folder, *daemons):
    """Yields a function from a query to its results, of which there are none at first.

    It has the shipped alerts, which wait for one second and not for minutes.
    """
    discover(folder, *daemons)
    rules = re.sub(r"for: \w+", "for: 1s", (ROOT / "deploy/alerts.yaml").read_text())
    (folder / "alerts.yaml").write_text(rules)
    target = {"job_name": "sublet", "file_sd_configs": [{"files": ["targets.json"]}]}
    intervals = {"scrape_interval": "1s", "evaluation_interval": "500ms"}
    config = {"global": intervals, "scrape_configs": [target], "rule_files": ["alerts.yaml"]}
    (folder / "config.yaml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    command = ["prometheus", f"--config.file={folder}/config.yaml", "--storage.tsdb.path=data"]
    server = subprocess.Popen([*command, f"--web.listen-address={address}"], cwd=folder)

    def query(expression):
        url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        try:
            with OPENER.open(url, timeout=10) as response:
                results = json.load(response)["data"]["result"]
        except OSError as error:
            assert getattr(error, "code", None) not in (400, 422), expression
            return []
        return [result for result in results if result["value"][1] != "NaN"]

    try:
        yield query
    finally:
        server.kill()
        server.wait()
