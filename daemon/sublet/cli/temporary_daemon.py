"""A daemon for `sublet doctor` to examine where none is running."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from sublet.cli.client import ask
from sublet.state_dir import StateDir

START_SECONDS = 30


@contextmanager
def temporary_daemon(node_name: str, simulate: str | None) -> Iterator[StateDir]:
    """It has no tenants, and touches neither the runtime nor Kubernetes.

    Its engine is the default, since a native one would start MPS and leave it running.
    """
    inherited = ("SUBLET_", "OTEL_", "NOTIFY_SOCKET")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(inherited)}
    with tempfile.TemporaryDirectory(prefix="sublet-doctor-") as folder:
        state = StateDir(Path(folder))
        command = [sys.executable, "-m", "sublet", "run", "--standalone", "--listen=127.0.0.1:0"]
        command += [f"--state-dir={folder}", f"--node-name={node_name}"]
        command += [f"--simulate={simulate}"] if simulate else []
        daemon = subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)
        try:
            _await_driver(state, daemon)
            yield state
        finally:
            daemon.terminate()
            daemon.wait()


def _await_driver(state: StateDir, daemon: "subprocess.Popen[str]") -> None:
    deadline = time.monotonic() + START_SECONDS
    while daemon.poll() is None and time.monotonic() < deadline:
        try:
            if ask(state, "status")["setup"]["driver_tried"]:
                return
        except click.ClickException:  # not listening yet
            time.sleep(0.05)
    if daemon.poll() is not None:
        last_words = daemon.communicate()[1].strip().rpartition("Error: ")[2]
        raise click.ClickException(f"a daemon cannot start here: {last_words}")
