"""status, pause, resume, --observe-only and doctor."""

import json
import signal
import subprocess

from sublet_simulator import faults
from support import GIB, OK, OUT_OF_MEMORY, eventually
from support.daemon import SUBLET, Daemon
from support.scenes import full_gpu
from support.scraping import Scrape


def test_status_draws_the_memory_and_names_the_next_victims(simulated):
    simulated.tenant("[bold]large", 4 * GIB, 16 * GIB).holding(8 * GIB)
    simulated.tenant("humble", GIB, 16 * GIB, "--priority=-1").holding(2 * GIB)
    text = simulated.sublet("status").stdout
    bar = next(line for line in text.splitlines() if line.startswith("["))
    assert (len(bar), bar.count("#"), bar.count("+")) == (80, 24, 26)  # 5Gi and 5.2Gi of 15.92Gi
    assert "Next to lose memory: humble, then [bold]large" in text
    assert "simulated" in text and "\x1b" not in text
    assert max(map(len, text.splitlines())) <= 80


def test_a_watch_goes_on_when_the_daemon_stops(daemon):
    command = [*SUBLET, "status", "--watch", "--json"]
    watch = subprocess.Popen(command, env=daemon.environment, stdout=subprocess.PIPE)
    daemon.commands.append(watch)
    with watch.stdout as lines:
        assert len(json.loads(lines.readline())["gpus"]) == 2
        daemon.stop()
        eventually(lambda: "no daemon is running" in json.loads(lines.readline()).get("error", ""))
        watch.send_signal(signal.SIGTERM)


def test_a_pause_spares_the_borrower_across_a_restart_until_resume(daemon):
    borrower, owner = full_gpu(daemon)
    assert daemon.sublet("pause").returncode == 0
    daemon.restart()
    assert owner.plain(8 * GIB) == OUT_OF_MEMORY
    assert borrower.is_alive()
    notice = daemon.await_notices("WouldReclaim")[0]
    assert notice["tenant"] == "borrower"
    assert "left borrower alone" in daemon.sublet("explain", notice["trace_id"]).stdout
    assert "Paused" in daemon.sublet("status").stdout
    scrape = Scrape(daemon)
    assert scrape.value("sublet_paused") == 1 <= scrape.value("sublet_broken_guarantees_total")
    assert not any(sample.value for sample in scrape.all("sublet_victims_total"))

    assert daemon.sublet("resume").stdout == "Resumed.\n"
    assert owner.plain(8 * GIB) == OK
    assert borrower.exits()


def test_observing_harms_nobody_even_after_resume_and_keeps_the_cap(start_daemon):
    daemon = start_daemon("--observe-only")
    assert "--observe-only" in daemon.sublet("resume").stdout
    borrower, owner = full_gpu(daemon)
    assert owner.plain(8 * GIB) == OUT_OF_MEMORY
    cheat = daemon.tenant("cheat", GIB, gpu=1).holding(0)
    assert cheat.plain(2 * GIB) == OUT_OF_MEMORY
    assert cheat.past_the_guard(2 * GIB) == OK
    daemon.await_notices("WouldEnd")
    assert daemon.await_notices("WouldReclaim")
    assert borrower.is_alive() and cheat.is_alive()


def doctor(daemon, *options):
    result = daemon.sublet("doctor", "--json", *options)
    findings = {finding["name"]: finding for finding in json.loads(result.stdout)}
    failed = {name for name, finding in findings.items() if finding["result"] == "FAIL"}
    assert result.returncode == bool(failed)
    assert all(findings[name]["fix"] for name in failed)
    return findings, failed


def test_doctor_passes_a_healthy_daemon_and_names_a_lost_gpu(daemon):
    findings, failed = doctor(daemon)
    assert not failed and findings["cap"]["result"] == findings["daemon"]["result"] == "ok"
    faults.lose_gpu(daemon.simulator, 1)
    eventually(lambda: daemon.status()["faults"])
    result = daemon.sublet("doctor")
    assert result.returncode == 1
    assert "FAIL  driver   GPU 1" in result.stdout and "Fix: " in result.stdout


def test_doctor_works_without_a_daemon(tmp_path):
    absent = Daemon()
    try:
        findings, failed = doctor(absent, "--simulate=1x8Gi")
        assert not failed and findings["cap"]["result"] == "ok"
        assert findings["daemon"]["result"] == "warn"
        wrong = [f"--nri-socket={tmp_path}/none", "--engine=native"]
        assert doctor(absent, "--simulate=1x8Gi", *wrong)[1] == {"runtime", "engine"}
        result = absent.sublet("doctor", "--simulate=many")
        assert result.returncode == 1 and "cannot start here: --simulate" in result.stderr
        assert not absent.state.exists()
    finally:
        (absent.folder / "log").touch()
        absent.close()
