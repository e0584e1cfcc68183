"""A shared machine: a root daemon with its default folders, and users who have set no variable.

It is a mount namespace, so that /var/lib/sublet and /run/cdi are the test's own.
"""

import os
import shlex
import stat
import subprocess
import sys
from pathlib import Path

import sublet
from support import eventually
from support.daemon import SUBLET, Daemon

FIRST, SECOND, ROOT = 61001, 61002, 0


def _opening(paths, stash):
    """Shell lines that let users reach this Python and this code, and nothing beside them."""
    paths = sorted({*paths, *(path.resolve() for path in paths)})
    ancestors = {folder for path in paths for folder in path.parents}
    closed = sorted(each for each in ancestors if not each.stat().st_mode & stat.S_IXOTH)
    hidden = [path for path in paths if any(map(path.is_relative_to, closed))]
    stashed = [(shlex.quote(str(path)), f"{stash}/{n}") for n, path in enumerate(hidden)]
    for path, place in stashed:
        yield f"mkdir -p {place}; mount --bind {path} {place}"
    for folder in closed:
        yield f"mkdir -p {shlex.quote(str(folder))}"
        yield f"mount -t tmpfs -o mode=755 none {shlex.quote(str(folder))}"
    for path, place in stashed:
        yield f"mkdir -p {path}; mount --bind {place} {path}"


class Machine(Daemon):
    def __init__(self, *options, also_needed=()):
        super().__init__("--standalone", "--simulate=2x16Gi", *options)
        self.state.mkdir()
        passwd = Path("/etc/passwd").read_text()
        for user in (FIRST, SECOND, ROOT):
            self.home(user).mkdir(0o700)
            os.chown(self.home(user), user, user)
            passwd += f"user{user}:x:{user}:{user}::{self.home(user)}:/bin/sh\n" * bool(user)
        (self.folder / "passwd").write_text(passwd)
        needed = [Path(sys.base_prefix), Path(sys.prefix), Path(sublet.__file__).parents[2]]
        needed.append(Path(sys._base_executable).parents[1])
        script = [
            "for folder in /run /var/lib /dev/shm; do mount -t tmpfs none $folder; done",
            f"chmod 755 /run /var/lib; mkdir /var/lib/sublet; mount --bind {self.state} $_",
            f"mount --bind {self.folder}/passwd /etc/passwd",
            *_opening([*needed, *also_needed], "/run/stash"),
            "echo ready; read _",
        ]
        self._namespace = subprocess.Popen(
            ["unshare", "--mount", "bash", "-ec", "\n".join(script)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._namespace.stdout.readline() == b"ready\n"
        self.prefix = self.as_user(ROOT)

    def home(self, user):
        return self.folder / f"home{user}"

    def as_user(self, user):
        """What to put before a command."""
        enter = ["nsenter", f"--target={self._namespace.pid}", "--mount"]
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
        path = f"PATH={Path(sys.executable).parent}:/usr/bin:/bin"
        return [*enter, *become, "env", "-i", f"HOME={self.home(user)}", path]

    def run(self, user, *command, **options):
        command = [*self.as_user(user), *map(str, command)]
        return subprocess.run(command, capture_output=True, text=True, **options)

    def launch(self, user, name, *command):
        """Its standard error is kept for `stderr_of`."""
        with (self.folder / f"{name}.stderr").open("wb") as stderr:
            os.fchown(stderr.fileno(), user, user)
            self.commands.append(subprocess.Popen([*self.as_user(user), *command], stderr=stderr))
        return self.commands[-1]

    def exec_worker(self, user, name, *options):
        command = [*SUBLET, "exec", f"--name={name}", *options, "--", *self.switchboard.command]
        return self.launch(user, name, *command)

    def worker_of(self, process, name):
        while not self.switchboard.has_caller(0.05):
            assert process.poll() is None, self.stderr_of(name)
        return self.switchboard.accept()

    def user_tenant(self, user, name, *options):
        return self.worker_of(self.exec_worker(user, name, *options), name)

    def clear(self):
        self.end_tenants()
        eventually(lambda: all(gpu["state"] == "idle" for gpu in self.status()["gpus"]))

    def close(self):
        try:
            super().close()
        finally:
            self._namespace.communicate()
