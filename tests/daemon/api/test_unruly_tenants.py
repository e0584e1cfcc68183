"""Whatever a tenant does with its socket and its ledger, its neighbours keep their guarantees."""

import random
import socket
from contextlib import ExitStack, suppress

import pytest

from sublet.system.files import socket_address
from support import GIB, OK, eventually
from support.programs import folder_of


def connect(folder):
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(30)
    with socket_address(folder / "socket") as address:
        connection.connect(address)
    return connection


def claim_from_within(worker, size):
    """Returns the daemon's answer, and keeps the connection open."""
    worker.evaluate(
        "[line := socket.socket(socket.AF_UNIX), before_exit.append(line.close),"
        f" os.chdir({str(folder_of(worker))!r}), line.connect('socket'),"
        f" line.send(b'claim 0 {size}\\n')] and 0"
    )
    return worker.evaluate("line.recv(1000).decode()")


class Neighbours:
    def __init__(self, daemon):
        self.unruly = daemon.tenant("unruly", 2 * GIB).holding(GIB)
        self.folder = folder_of(self.unruly)
        self.borrower = daemon.tenant("borrower", GIB, 16 * GIB).holding(14 * GIB)
        self._daemon = daemon

    def check(self):
        """Nobody has been harmed, and a rightful claim is served from the right victim."""
        assert self.borrower.is_alive()
        assert self._daemon.tenant("owner", 8 * GIB).holding(0).plain(7 * GIB) == OK
        assert self.borrower.exits() and self.unruly.is_alive()


@pytest.fixture
def neighbours(simulated):
    return Neighbours(simulated)


def test_malformed_messages_are_hung_up_on(neighbours):
    for line in (b"\xff\0\n", b"claim 9 1\n", b"claim 0 -1\n", b"allocated\n", b"x" * 60_000):
        with connect(neighbours.folder) as connection, suppress(ConnectionError):
            connection.sendall(line)
            assert connection.recv(100) == b""
    neighbours.check()


def test_a_flood_and_idle_connections_starve_nobody(neighbours):
    with ExitStack() as connections:
        for index in range(900):
            connection = connections.enter_context(connect(neighbours.folder))
            if index < 700:
                connection.send(b"measure\n")
        neighbours.check()


@pytest.mark.parametrize("damage", ["truncated", "ones", "random"])
def test_a_damaged_ledger_is_its_own_tenants_problem(simulated, neighbours, damage):
    with (neighbours.folder / "ledger").open("r+b") as ledger:
        size = len(ledger.read())
        ledger.seek(0)
        if damage == "truncated":
            ledger.truncate(5)
        else:
            ledger.write(b"\xff" * size if damage == "ones" else random.Random(0).randbytes(size))
    assert simulated.tenants()["unruly"]["used_bytes"] // GIB == 1
    neighbours.check()


def test_a_claim_beyond_the_request_is_denied(simulated):
    unruly = simulated.tenant("unruly", GIB, 16 * GIB).holding(GIB)
    borrower = simulated.tenant("borrower", GIB, 16 * GIB).holding(14 * GIB)
    assert "raise the request" in claim_from_within(unruly, 8 * GIB)
    assert borrower.is_alive()


def test_a_claim_beyond_the_request_keeps_no_free_memory_from_others(start_daemon):
    daemon = start_daemon("--claim-timeout=2")
    unruly, owner = daemon.tenant("unruly", GIB), daemon.tenant("owner", 8 * GIB).holding(0)
    daemon.tenant("borrower", GIB, 16 * GIB, "--priority=9").holding(9 * GIB)
    victim = daemon.tenant("victim", GIB, 16 * GIB).holding(2 * GIB)
    claim_from_within(unruly, 4 * GIB)
    assert owner.plain(6 * GIB) == OK
    assert victim.exits()


def test_only_a_tenants_own_processes_may_claim_in_its_name(simulated):
    owner = simulated.tenant("owner", 8 * GIB)
    borrower = simulated.tenant("borrower", GIB, 16 * GIB).holding(14 * GIB)
    with connect(folder_of(owner)) as connection:
        connection.send(b"claim 0 %d\n" % (8 * GIB))
        assert connection.recv(100) == b""
    assert borrower.is_alive()
    assert claim_from_within(owner, 8 * GIB) == "retry\n"
    eventually(lambda: "borrower" not in simulated.tenants())
