"""Whoever reaches the HTTP port can use up neither the daemon's descriptors nor its log."""

import socket
from contextlib import ExitStack
from pathlib import Path

from sublet.api.http import MOST_CONNECTIONS
from support import eventually


def connect(daemon):
    return socket.create_connection(("127.0.0.1", daemon.port), 30)


def test_idle_connections_are_capped_and_keep_no_probe_out(simulated):
    def descriptors():
        return len(list(Path(f"/proc/{simulated.process.pid}/fd").iterdir()))

    before = descriptors()
    with ExitStack() as held:
        oldest, *_ = [held.enter_context(connect(simulated)) for _ in range(500)]
        assert simulated.get("/healthz")[0] == 200
        assert simulated.get("/healthz")[0] == 200
        eventually(lambda: descriptors() <= before + MOST_CONNECTIONS, 5)
        assert not oldest.recv(1)


def test_malformed_requests_are_refused_with_one_line_in_the_log(daemon):
    daemon.await_log("2 GPUs")  # the last line of its start
    before = len(daemon.log_text().splitlines())
    for _ in range(100):
        with connect(daemon) as connection:
            connection.sendall(b"GET /healthz HTTP/1.1\r\nHost a\r\n\r\n")
            assert b" 400 " in connection.recv(4096)
    daemon.stop()
    assert len(daemon.log_text().splitlines()) == before + 2  # the other says that it has stopped
