"""The test's end of worker.py."""

import json
import os
import shutil
import signal
import socket
import sys
import tempfile
from multiprocessing.connection import wait
from pathlib import Path

from sublet.system import pidfds
from sublet.system.procfs import peer_of
from support import OK


class Worker:
    """`worker.plain(size)` calls that function of worker.py, and returns its value."""

    def __init__(self, connection, switchboard):
        self._connection = connection
        self._answers = connection.makefile("rb")
        self._switchboard = switchboard
        self.pid = peer_of(connection).pid
        self._pidfd = pidfds.open_process(self.pid)

    def send(self, expression):
        self._connection.sendall(expression.encode())

    def receive(self):
        line = self._answers.readline()
        assert line, "the worker is gone"
        answer = json.loads(line)
        assert "error" not in answer, answer["error"]
        return answer["value"]

    def has_answered(self, seconds=0.0):
        return bool(wait([self._connection], seconds))

    def evaluate(self, expression):
        self.send(expression)
        return self.receive()

    def __getattr__(self, function):
        return lambda *arguments: self.evaluate(f"{function}(*{arguments!r})")

    def holding(self, size, ordinal=0):
        assert self.open_context(ordinal) == OK
        assert not size or self.plain(size) == OK
        return self

    def sibling(self, *prefix):
        """Another process of the same tenant."""
        self.spawn(*prefix)
        return self._switchboard.accept()

    def forked(self):
        self.fork()
        return self._switchboard.accept()

    def is_alive(self):
        """It answers, which a process that has been sent SIGKILL no longer does."""
        try:
            self.send("1")
            return bool(self._answers.readline())
        except OSError:
            return False

    def exits(self, seconds=30):
        return bool(wait([self._pidfd], seconds))

    def kill(self, number=signal.SIGKILL):
        if not self.exits(0):
            pidfds.send_signal(self._pidfd, number)
        assert number != signal.SIGKILL or self.exits()

    def close(self):
        """Lets it exit by itself: killing is not safe for a client of a real MPS."""
        self._connection.shutdown(socket.SHUT_RDWR)
        if not self.exits(5):
            self.kill()
        self._answers.close()
        self._connection.close()
        os.close(self._pidfd)


class Switchboard:
    """A folder that any user can reach, with worker.py and the socket that workers call."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="sublet-workers-"))
        self.folder.chmod(0o755)
        program = shutil.copy(Path(__file__).with_name("worker.py"), self.folder)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(self.folder / "socket"))
        (self.folder / "socket").chmod(0o666)
        self._listener.listen(512)
        self.arguments = ["-IS", program, str(self.folder / "socket")]
        self.command = [os.path.realpath(sys.executable), *self.arguments]
        self.workers = []

    def has_caller(self, seconds=0.0):
        return bool(wait([self._listener], seconds))

    def accept(self, seconds=60):
        assert self.has_caller(seconds), "no worker called"
        self.workers.append(Worker(self._listener.accept()[0], self))
        return self.workers[-1]

    def close(self):
        self._listener.close()
        for worker in reversed(self.workers):
            worker.close()
        shutil.rmtree(self.folder)
