import asyncio
import os
import re
import socket
import sys

import pytest

from sublet.cli.run import run as run_command
from sublet.system import systemd
from support.chart import UNIT, UNIT_PROGRAM, run, tool


def test_the_unit_verifies(tmp_path):
    unit = tmp_path / UNIT.name  # the program must exist
    unit.write_text(UNIT.read_text().replace(UNIT_PROGRAM, sys.executable))
    assert run(tool("systemd-analyze"), "verify", "--recursive-errors=no", unit).stderr == ""


def test_the_environment_file_names_real_options():
    named = set(re.findall(r"SUBLET_\w+", UNIT.with_name("sublet.env").read_text()))
    assert named and named <= {option.envvar for option in run_command.params}


@pytest.fixture
def manager():
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.settimeout(30)
        yield manager


def test_the_daemon_says_ready_and_keeps_feeding_the_watchdog(manager, start_daemon, tmp_path):
    manager.bind(str(tmp_path / "notify"))
    start_daemon(environment={"NOTIFY_SOCKET": str(tmp_path / "notify"), "WATCHDOG_USEC": "90000"})
    assert b"READY=1" in manager.recv(99).split()
    assert all(b"WATCHDOG=1" in manager.recv(99).split() for _ in range(3))


async def test_a_stalled_daemon_does_not_feed_the_watchdog(manager, monkeypatch):
    manager.bind(f"\0sublet-test-{os.getpid()}")
    monkeypatch.setenv("NOTIFY_SOCKET", f"@sublet-test-{os.getpid()}")
    informer = asyncio.create_task(systemd.keep_informed(lambda: False))
    assert await asyncio.to_thread(manager.recv, 99) == b"STATUS=stalled"
    informer.cancel()
