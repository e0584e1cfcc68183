"""Situations that several tests start from, on a GPU of 16Gi."""

from support import GIB, OK


def full_gpu(daemon):
    """Returns a borrower, and an owner that needs its memory for 8Gi."""
    borrower = daemon.tenant("borrower", 2 * GIB, 16 * GIB).holding(12 * GIB)
    return borrower, daemon.tenant("owner", 9 * GIB).holding(0)


def reclaim(daemon):
    """Returns the reclaim's ID."""
    borrower, owner = full_gpu(daemon)
    earlier = len(daemon.notices("Reclaimed"))
    assert owner.plain(8 * GIB) == OK
    assert borrower.exits()
    daemon.status()  # by its answer, the daemon has heard that the allocation succeeded
    return daemon.await_notices("Reclaimed", earlier + 1)[-1]["trace_id"]
