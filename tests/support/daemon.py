"""A real `sublet run`, and tenants started through the real `sublet exec`."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from pathlib import Path

import click

from sublet.cli.client import ask
from sublet.settings import StateDir
from sublet.system.procfs import Handle, Identity
from support import MIB, eventually
from support.remote import Switchboard

SUBLET = [sys.executable, "-m", "sublet"]
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # each loads all of the CAs


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Daemon:
    prefix = ()  # of its own command

    def __init__(self, *options, environment=None, on_reclaim="terminate"):
        """Most tests are about who gives way and not how, which an ended process shows best."""
        # Not under pytest's own folder, which tenants of other users cannot enter.
        self.folder = Path(tempfile.mkdtemp(prefix="sublet-test-"))
        self.folder.chmod(0o755)
        self.state = Path((environment or {}).get("SUBLET_STATE_DIR", self.folder / "state"))
        self.simulator = self.state / "simulator"
        self.options = (f"--on-reclaim={on_reclaim}", *options) if on_reclaim else options
        self.port = free_port()
        self.environment = os.environ | {"SUBLET_STATE_DIR": str(self.state)} | (environment or {})
        self.process = None
        self.switchboard = Switchboard()
        self.commands = []

    def start(self, ready=True):
        command = [*self.prefix, *SUBLET, "run", f"--listen=127.0.0.1:{self.port}", *self.options]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(command, env=self.environment, stderr=log)

        def answers():
            assert self.process.poll() is None, self.log_text()
            return self.get("/readyz" if ready else "/healthz")[0] == 200

        eventually(answers, 60)
        return self

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(30)

    def restart(self, number=signal.SIGKILL):
        self.stop(number)
        return self.start()

    def end_tenants(self):
        self.switchboard.close()
        self.switchboard = Switchboard()
        while self.commands:
            command = self.commands.pop()
            command.kill()
            command.wait()

    def close(self):
        self.end_tenants()
        self.switchboard.close()
        if self.process:
            self.stop()
        for process in self.mps_processes():
            process.send(signal.SIGKILL)
        log = self.log_text()
        print(log[-20000:])
        shutil.rmtree(self.folder)
        assert '"level": "error"' not in log and "Traceback" not in log

    def get(self, path):
        try:
            with OPENER.open(f"http://127.0.0.1:{self.port}{path}", timeout=10) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read().decode()
        except OSError:
            return None, ""

    def log_text(self):
        return (self.folder / "log").read_text()

    def notices(self, reason):
        lines = [json.loads(line) for line in self.log_text().splitlines() if line.endswith("}")]
        return [line for line in lines if line.get("reason") == reason]

    def await_notices(self, reason, count=1):
        """The log has a thread of its own, so a line may come well after what it tells of."""
        eventually(lambda: len(self.notices(reason)) >= count)
        return self.notices(reason)

    def await_log(self, text, count=1):
        """Returns how often the log has that text."""
        eventually(lambda: self.log_text().count(text) >= count)
        return self.log_text().count(text)

    def sublet(self, *arguments, **options):
        options = {"capture_output": True, "text": True, "env": self.environment} | options
        return subprocess.run([*SUBLET, *map(str, arguments)], **options)

    def status(self):
        try:
            return ask(StateDir(self.state), "status")
        except click.ClickException as error:
            raise AssertionError(error.message) from None

    def gpu(self, index=0):
        return self.status()["gpus"][index]

    def tenants(self, index=0):
        return {tenant["name"]: tenant for tenant in self.gpu(index)["tenants"]}

    def part(self, portion):
        """That portion of the first GPU's capacity, in whole pages."""
        return int(self.gpu()["capacity_bytes"] * portion) // (2 * MIB) * (2 * MIB)

    def mps_processes(self):
        """The control daemon, then the servers."""
        path = self.state / "mps/daemon.json"
        record = json.loads(path.read_text()) if path.exists() else None
        identities = [record["control"], *record["servers"]] if record else []
        return [handle for each in identities if (handle := Handle.reopen(Identity(**each)))]

    def execute(self, name, request, limit, options, command, **popen):
        """Starts `sublet exec`. Its standard error is kept for `stderr_of`."""
        terms = [f"--name={name}", f"--request={request}", f"--limit={limit or request}", *options]
        with (self.folder / f"{name}.stderr").open("ab") as stderr:
            popen = {"env": self.environment, "stderr": stderr} | popen
            self.commands.append(
                subprocess.Popen([*SUBLET, "exec", *terms, "--", *command], **popen)
            )
        return self.commands[-1]

    def stderr_of(self, name):
        return (self.folder / f"{name}.stderr").read_text()

    def tenant(self, name, request, limit=None, *options, gpu=0, prefix=()):
        """A worker that is a tenant, and has not touched the GPU yet."""
        command = [*prefix, *self.switchboard.command]
        process = self.execute(name, request, limit, [f"--gpu={gpu}", *options], command)
        while not self.switchboard.has_caller(0.05):
            assert process.poll() in (None, 0), self.stderr_of(name)
        return self.switchboard.accept()

    def outside_environment(self):
        driver = {"LD_LIBRARY_PATH": str(self.simulator)} if self.simulator.exists() else {}
        return self.environment | driver

    def outsider(self, **variables):
        """A worker that is no tenant."""
        environment = self.outside_environment() | variables
        self.commands.append(subprocess.Popen(self.switchboard.command, env=environment))
        return self.switchboard.accept()
