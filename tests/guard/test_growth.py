"""A running guard takes longer pages and messages from a later daemon in its stride."""

from contextlib import closing

import pytest

from sublet.guard.access import followed
from sublet.guard.messages import parse
from sublet.system.files import listen_at
from support import GIB, MIB, OK, OUT_OF_MEMORY
from support.programs import folder_of


@pytest.fixture
def later_daemon(daemon):
    """Takes the place of the daemon at a socket, and returns the first call that begins so."""
    listeners = []

    def answer(folder, word):
        if not listeners:
            listeners.append(listen_at(followed(folder / "socket"), 0o666))
            listeners[0].settimeout(30)
        while True:
            connection = listeners[0].accept()[0]
            connection.settimeout(30)
            if connection.recv(100).startswith(word):
                return connection
            connection.close()

    yield answer
    for listener in listeners:
        listener.close()


def test_longer_pages_and_unknown_flags_change_nothing(daemon):
    worker = daemon.tenant("a", 4 * GIB).holding(GIB)
    folder = folder_of(worker)
    daemon.stop()
    for name in ("terms", "gpu0", "ledger"):
        with (folder / name).open("ab") as page:
            page.write(b"\xff" * 10_000)
    with (folder / "terms").open("r+b") as terms:
        terms.seek(13)
        terms.write(b"\xff\xff\xff")  # flags
    newcomer = worker.sibling().holding(GIB)
    assert worker.plain(2 * GIB) == newcomer.plain(2 * GIB) == OUT_OF_MEMORY
    daemon.start()
    assert (worker.plain(GIB), newcomer.plain(GIB)) == (OK, OUT_OF_MEMORY)
    assert (folder / "terms").read_bytes().endswith(b"\xff" * 10_000)


def test_an_answer_may_have_more_words(daemon, later_daemon):
    owner = daemon.tenant("owner", 8 * GIB).holding(0)
    borrower, folder = daemon.tenant("b", GIB, 16 * GIB).holding(14 * GIB), folder_of(owner)
    daemon.stop()
    owner.send(f"plain({4 * GIB})")
    with closing(later_daemon(folder, b"claim")) as connection:
        borrower.free_all()
        connection.sendall(b"retry because=" + b"x" * 2000 + b"\n")
        assert owner.receive() == OK
        assert connection.recv(100) == b"allocated\n"


def test_so_may_an_order_and_an_unknown_one_is_declined(daemon, later_daemon):
    worker = daemon.tenant("a", 128 * MIB, GIB, "--on-reclaim=spill").holding(256 * MIB)
    folder = folder_of(worker)
    daemon.stop()
    with closing(later_daemon(folder, b"orders")) as connection:
        connection.sendall(b"defragment " + b"x" * 500 + b"\nspill 1 5000 first=coldest\n")
        with connection.makefile("rb") as answers:
            assert answers.readline() == b"this guard does not know that order\n"
            assert answers.readline() == b"done\n"


def test_the_daemon_passes_over_fields_that_it_does_not_know():
    assert parse(b"claim 0 4096 kind=pool urgent=1\n", 1) == ("claim", 0, 4096)
