"""When the daemon refuses to start, and the demo, which starts one of its own."""

import re
import subprocess

from support import GIB, OK, OUT_OF_MEMORY
from support.daemon import SUBLET
from support.programs import folder_of


def failure_to_start(daemon):
    result = daemon.sublet("run", "--listen=127.0.0.1:0", *daemon.options, timeout=60)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    return result.stderr


def test_a_second_daemon_refuses_to_start_and_disturbs_nothing(simulated):
    simulated.tenant("a", 2 * GIB)
    assert "another sublet daemon is running" in failure_to_start(simulated)
    assert list(simulated.tenants()) == ["a"]


def test_state_of_an_unknown_format_is_refused_and_left_intact(daemon):
    worker = daemon.tenant("a", 4 * GIB).holding(GIB)
    folder = folder_of(worker)
    daemon.sublet("drain", 1)
    daemon.stop()
    for path in (folder.with_suffix(".json"), daemon.state / "orders.json", folder / "terms"):
        known = path.read_bytes()
        unknown = re.sub(rb'^(\{"version": )\d', rb"\g<1>9", known)
        unknown = b"\x09" + known[1:] if path.name == "terms" else unknown
        overwrite(path, unknown)
        message = failure_to_start(daemon)
        assert f"{path} has format version 9" in message and "release that wrote it" in message
        assert path.read_bytes() == unknown
        overwrite(path, known)
    daemon.start()
    assert daemon.tenants()["a"]["pids"] == [worker.pid]
    assert (worker.plain(2 * GIB), worker.plain(GIB)) == (OK, OUT_OF_MEMORY)


def overwrite(path, content):
    """In place, as a running tenant may have it mapped."""
    with path.open("r+b") as file:
        file.write(content)


def test_the_demo_tells_its_story():
    text = " ".join(subprocess.check_output([*SUBLET, "demo", "--simulate"], text=True).split())
    story = ["SIMULATED", "hard cap", "is lent", "gets it back", "left running", "unchanged"]
    assert re.search(".*".join([*story, "still running"]), text)
