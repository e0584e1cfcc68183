"""Which memory moves. The simulated driver says where each range lies."""

import time

import pytest

from support import OK, eventually
from support.parking import UNIT, with_contents


class Thirds:
    """A borrower of three ranges of 3 units, and an owner who can take a little over 2 of them."""

    def __init__(self, daemon, kind):
        self.owner = daemon.tenant("owner", 10 * UNIT).holding(0)
        borrower = daemon.tenant("borrower", UNIT, 12 * UNIT, "--on-reclaim=spill").holding(0)
        self.borrower, ptx = with_contents(borrower)
        borrower.write_stripes(0, ptx)
        if kind == "arena":
            assert borrower.mapped(9 * UNIT) == OK
            self.ranges = [(self._latest() + 3 * n * UNIT, 3 * UNIT) for n in range(3)]
        else:
            allocate = getattr(borrower, kind)
            self.ranges = [(allocate(3 * UNIT) or self._latest(), 3 * UNIT) for _ in range(3)]
        for address, size in self.ranges:
            assert borrower.launch_on(address, size) == OK

    def _latest(self):
        return self.borrower.evaluate("latest.value")

    def heat(self, *numbers):
        self.borrower.evaluate(f"hot.__init__({[self.ranges[n] for n in numbers]})")

    def claim(self):
        assert self.owner.plain(9 * UNIT) == OK

    def spilled(self):
        self.borrower.memory_info()  # which waits for the pause to end
        return [n for n, each in enumerate(self.ranges) if self.borrower.on_host(*each)]


@pytest.mark.parametrize(
    ("kind", "cold", "as_graph"),
    [("plain", 0, False), ("plain", 1, True), ("stream_ordered", 2, False), ("arena", 1, False)],
)
def test_only_the_range_that_no_kernel_uses_moves(small_gpu, kind, cold, as_graph):
    thirds = Thirds(small_gpu(), kind)
    thirds.heat(*{0, 1, 2} - {cold})
    thirds.borrower.keep_working(as_graph)
    time.sleep(2)
    thirds.claim()
    assert thirds.spilled() == [cold]


def test_when_the_hot_memory_changes_it_is_swapped_with_the_owner_undisturbed(small_gpu):
    thirds = Thirds(daemon := small_gpu(), "plain")
    thirds.heat(0, 1)
    thirds.borrower.keep_working()
    time.sleep(1)
    thirds.claim()
    assert thirds.spilled() == [2]
    parked = daemon.tenants()["borrower"]["parked_bytes"]
    thirds.heat(1, 2)
    eventually(lambda: thirds.spilled() == [0], 60)
    eventually(lambda: daemon.tenants()["borrower"]["parked_bytes"] == parked)
    assert len(daemon.await_notices("Spilled")) == 1
