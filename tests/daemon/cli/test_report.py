import csv
import json
import signal
import time
from contextlib import closing

import pytest
from click.testing import CliRunner

from sublet.cli import main
from sublet.reporting import days
from sublet_statemachine.spending import Account, Spending
from support import GIB, MIB, eventually
from support.cluster import fraction
from support.runtime import Runtime

CONTEXT = 102 * MIB


def report(state, *options):
    result = CliRunner().invoke(main, ["report", f"--state-dir={state}", *options])
    assert result.exit_code == 0, result.output
    return result.stdout


def by_workload(state):
    return {row["workload"]: row for row in json.loads(report(state, "--json"))["workloads"]}


def test_tenants_that_have_ended_are_reported_after_a_crash_and_added_to(daemon):
    assert "Nothing to report" in report(daemon.state)
    began = time.monotonic()
    wasteful = daemon.tenant("wasteful", 10 * GIB).holding(2 * GIB)
    daemon.tenant("=borrower", GIB, 6 * GIB).holding(4 * GIB)
    assert daemon.tenants()["wasteful"]["peak_bytes"] == 2 * GIB + CONTEXT
    wasteful.free_all()
    assert daemon.tenants()["wasteful"]["peak_bytes"] == 2 * GIB + CONTEXT
    time.sleep(0.5)
    daemon.end_tenants()
    hours = (time.monotonic() - began) / 3600
    stored = daemon.state / f"usage/{days.today()}.json"
    eventually(
        lambda: stored.exists() and not daemon.tenants() and "wasteful" in stored.read_text()
    )
    daemon.stop(signal.SIGKILL)

    before = by_workload(daemon.state)
    wasteful, borrower = before["wasteful"], before["=borrower"]
    assert (wasteful["request_bytes"], wasteful["peak_bytes"]) == (10 * GIB, 2 * GIB + CONTEXT)
    assert wasteful["suggested_request_bytes"] == 2.5 * GIB
    assert borrower["suggested_request_bytes"] == 4.75 * GIB
    assert 0.5 / 3600 < wasteful["hours"] <= hours + 0.5 / 3600
    assert wasteful["guaranteed_gib_hours"] == pytest.approx(10 * wasteful["hours"], rel=0.01)
    assert 0 < wasteful["idle_gib_hours"] < wasteful["guaranteed_gib_hours"]
    assert wasteful["borrowed_gib_hours"] == 0 < borrower["borrowed_gib_hours"]

    daemon.start()
    for _ in range(2):
        assert daemon.sublet("exec", "--request=1Gi", "true").returncode == 0
    after = json.loads(report(daemon.state, "--json"))
    assert {row["workload"] for row in after["workloads"]} == {"wasteful", "=borrower", "true"}
    assert wasteful["peak_bytes"] == after["workloads"][0]["peak_bytes"]
    [owner] = after["namespaces"]
    assert (owner["namespace"], owner["request_bytes"]) == ("(exec)", 11 * GIB)
    assert (after["sharing"]["whole_gpus_needed"], after["sharing"]["gpus_used"]) == (2, 1)

    table = report(daemon.state)
    assert "simulated" in table and "needed 2 whole GPUs" in " ".join(table.split()[-22:])
    rows = list(csv.DictReader(report(daemon.state, "--csv").splitlines()))
    assert {row["workload"] for row in rows} == {"wasteful", "'=borrower", "true", ""}
    assert (rows[-1]["kind"], rows[-1]["whole_gpus_needed"]) == ("sharing", "2")


def test_the_pods_of_a_deployment_are_one_workload_of_their_namespace(start_daemon):
    with closing(Runtime()) as runtime:
        daemon = start_daemon(f"--nri-socket={runtime.socket}", ready=False)
        eventually(lambda: daemon.status()["driver"])
        runtime.connect()
        for pod in ("ranker-7d9c5b6f48-x2k9q", "ranker-7d9c5b6f48-bb7tz", "notebook"):
            runtime.announce("StopContainer", runtime.create(pod, fraction(2 * GIB)))
            runtime.create(pod, fraction(2 * GIB))
        figures = json.loads(report(daemon.state, "--json"))
    requests = {row["workload"]: row["request_bytes"] for row in figures["workloads"]}
    assert requests == {"ranker/main": 2 * GIB, "notebook/main": 2 * GIB}
    [namespace] = figures["namespaces"]
    assert (namespace["request_bytes"], namespace["user"]) == (6 * GIB, None)
    assert figures["sharing"]["whole_gpus_needed"] == 3


def test_a_damaged_day_costs_that_day_alone_and_an_unknown_version_is_named(tmp_path):
    (tmp_path / "history").mkdir()
    day = days.OpenDay(tmp_path / "usage", days.today(), simulated=False)
    for account in (Account("ml"), Account("ml", workload="a\x1b[2J")):
        day.add(account, Spending(GIB, GIB))
    day.prepare_saving()()
    yesterday = tmp_path / f"usage/{days.today() - days.timedelta(1)}.json"
    yesterday.write_text("{")
    result = CliRunner().invoke(main, ["report", f"--state-dir={tmp_path}"])
    assert "damaged" in result.stderr and r"a\x1b[2J" in result.stdout
    yesterday.write_text('{"version": 2}')
    assert "ml" in report(tmp_path, "--days=1")
    assert "version 2" in CliRunner().invoke(main, ["report", f"--state-dir={tmp_path}"]).stderr
