"""A private daemon: for the demo, and for `sublet doctor` to examine where none is running."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click

from sublet.cli.client import ask
from sublet.settings import StateDir

SUBLET = [sys.executable, "-m", "sublet"]
START_SECONDS = 60


def private_environment() -> dict[str, str]:
    """Without the settings that are meant for the node's own daemon."""
    inherited = ("SUBLET_", "OTEL_", "NOTIFY_SOCKET")
    return {k: v for k, v in os.environ.items() if not k.startswith(inherited)}


@contextmanager
def temporary_daemon(simulate: str | None, *options: str) -> Iterator[StateDir]:
    """It touches neither the runtime nor Kubernetes.

    Its engine is the default, since a native one would start MPS and leave it running.
    """
    with tempfile.TemporaryDirectory(prefix="sublet-") as folder:
        state, log = StateDir(Path(folder)), Path(folder, "log")
        command = [*SUBLET, "run", "--standalone", "--listen=127.0.0.1:0", f"--state-dir={folder}"]
        command += [*options, *([f"--simulate={simulate}"] if simulate else [])]
        with log.open("w") as stderr:
            daemon = subprocess.Popen(command, env=private_environment(), stderr=stderr)
        try:
            _await_driver(state, daemon, log)
            yield state
        finally:
            daemon.terminate()
            daemon.wait()


def _await_driver(state: StateDir, daemon: "subprocess.Popen[bytes]", log: Path) -> None:
    deadline = time.monotonic() + START_SECONDS
    while daemon.poll() is None and time.monotonic() < deadline:
        with suppress(click.ClickException):  # not listening yet
            if ask(state, "status")["setup"]["driver_tried"]:
                return
        time.sleep(0.02)
    if daemon.poll() is not None:
        last_words = log.read_text().strip().rpartition("Error: ")[2]
        raise click.ClickException(f"a daemon cannot start here: {last_words}")
