"""The borrower never loses its work. These run on the simulated and on a real driver."""

from pathlib import Path

from sublet_simulator import ADD_SLOWLY
from support import GIB, MIB, OK, eventually

PROGRAM = str(Path(__file__).with_name("programs") / "contents.py")
NOT_READY = 600
STRIPE = 16 * MIB
SLACK = 64 * MIB  # a real driver holds a little that it lists under no process


class Pair:
    """An owner of nearly the whole GPU, and a borrower that holds known bytes on the rest.

    However large the card, the borrower holds at most 2Gi, since all of it may go to the host.
    """

    def __init__(self, node, action):
        self.node = node
        request, held = GIB, min(node.part(1 / 8), 2 * GIB) // STRIPE * STRIPE
        self.owner = node.tenant("owner", node.part(1) - request - SLACK).holding(0)
        self.borrower = node.tenant("borrower", request, request + held, f"--on-reclaim={action}")
        self.borrower.holding(0).load(PROGRAM)
        self.borrower.write_stripes(held, ADD_SLOWLY.read_text())
        assert self.borrower.wrong_stripes() == []

    def parked(self):
        return self.node.tenants()["borrower"]["parked_bytes"]

    def claim(self, leaving=0):
        """The owner takes all of its request but that much."""
        before, free = self.parked(), self.owner.memory_info()["free"]
        assert self.owner.plain((free - leaving) // STRIPE * STRIPE) == OK
        eventually(lambda: self.parked() > before)

    def is_suspended(self):
        return bool(self.node.tenants()["borrower"]["suspended_pids"])

    def give_back(self):
        self.owner.free_all()
        eventually(lambda: not self.parked() and not self.is_suspended())


def test_bytes_are_intact_after_a_spill_and_after_the_return(either):
    pair = Pair(either, "spill")
    pair.claim()
    assert not pair.is_suspended()
    assert pair.borrower.wrong_stripes() == []
    pair.borrower.add_one(0)  # so that a stale copy on the GPU would be wrong
    pair.give_back()
    assert pair.borrower.wrong_stripes() == []


def test_a_thread_that_keeps_launching_loses_no_write(either):
    pair = Pair(either, "spill")
    pair.borrower.keep_adding(50)
    eventually(lambda: pair.borrower.evaluate("added > IN_FLIGHT"))
    for leaving in (896 * MIB, 576 * MIB, 0):
        pair.claim(leaving)
        assert not pair.is_suspended()
    pair.give_back()
    assert pair.borrower.stop_adding() == []
    assert pair.borrower.wrong_stripes() == []


def test_work_that_was_queued_before_a_spill_finishes_first(either):
    pair = Pair(either, "spill")
    for _ in range(4):
        pair.borrower.add_one(500)
    assert pair.borrower.ask_stream() == NOT_READY
    pair.claim()
    assert not pair.is_suspended()
    assert pair.borrower.ask_stream() == OK
    assert pair.borrower.wrong_stripes() == []


def test_bytes_and_queued_work_are_intact_after_a_suspension(either):
    pair = Pair(either, "suspend")
    pair.borrower.add_one(500)
    pair.claim()
    eventually(pair.is_suspended)
    pair.give_back()
    assert pair.borrower.wrong_stripes() == []
