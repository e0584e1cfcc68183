"""The borrower never loses its work. These run on the simulated and on a real driver."""

from support import MIB, OK, eventually
from support.parking import Pair

NOT_READY = 600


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
