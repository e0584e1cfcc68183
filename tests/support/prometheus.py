"""A real Prometheus, and promtool."""

import json
import shutil
import subprocess
import urllib.parse
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.daemon import free_port

ROOT = Path(__file__).parents[2]

needs_prometheus = pytest.mark.skipif(
    not (shutil.which("prometheus") and shutil.which("promtool")),
    reason="needs prometheus and promtool on the PATH",
)


def promtool(*arguments, stdin=None):
    result = subprocess.run(["promtool", *arguments], input=stdin, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@contextmanager
def scraping(daemon, folder):
    """Yields a function from a query to its results, of which there are none at first."""
    target = {"job_name": "sublet", "static_configs": [{"targets": [f"127.0.0.1:{daemon.port}"]}]}
    config = {"global": {"scrape_interval": "500ms"}, "scrape_configs": [target]}
    (folder / "config.yaml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    command = ["prometheus", "--config.file=config.yaml", "--storage.tsdb.path=data"]
    server = subprocess.Popen([*command, f"--web.listen-address={address}"], cwd=folder)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def query(expression):
        url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        try:
            with opener.open(url, timeout=10) as response:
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
