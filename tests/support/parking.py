import json
from pathlib import Path

from sublet_simulator import ADD_SLOWLY
from support import GIB, MIB, OK, eventually

UNIT = 128 * MIB  # small, since the daemon checks that the host really has the memory
STRIPE = 16 * MIB
SLACK = 64 * MIB  # a real driver holds a little that it lists under no process
PROGRAMS = Path(__file__).parents[1] / "scenarios/programs"


def with_contents(worker):
    """Returns it, with the functions of those programs, and the PTX that they need."""
    for name in ("contents.py", "moving.py"):
        worker.load(str(PROGRAMS / name))
    return worker, ADD_SLOWLY.read_text()


class Pair:
    """An owner of nearly the whole GPU, and a borrower that holds known bytes on the rest.

    However large the card, the borrower holds at most 2Gi, since all of it may go to the host.
    """

    def __init__(self, node, action, kind="plain", spare=0):
        self.node = node
        request, held = GIB, min(node.part(1 / 8), 2 * GIB) // STRIPE * STRIPE
        self.owner = node.tenant("owner", node.part(1) - request - SLACK).holding(0)
        limit, self.held = request + held + spare, held
        borrower = node.tenant("borrower", request, limit, f"--on-reclaim={action}").holding(0)
        self.borrower, ptx = with_contents(borrower)
        self.borrower.write_stripes(held, ptx, kind)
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


class Scene:
    """On a GPU of 16 units, an owner of 10 and a borrower that holds 10 on a request of 1."""

    def __init__(self, daemon, action, *options, allocate="plain"):
        self.daemon = daemon
        self.owner = daemon.tenant("owner", 10 * UNIT, None, *options).holding(0)
        action = [f"--on-reclaim={action}"] if action else []
        self.borrower = daemon.tenant("borrower", UNIT, 12 * UNIT, *action, *options).holding(0)
        if allocate == "mostly_arrays":  # which cannot move
            assert self.borrower.array(9 * UNIT) == OK
            self.borrower.write_stripes(UNIT, with_contents(self.borrower)[1])
        else:
            self.borrower.write_stripes(10 * UNIT, with_contents(self.borrower)[1], allocate)

    def claim(self):
        """For a little over 2 units more than are free."""
        assert self.owner.plain(8 * UNIT) == OK

    def parked(self):
        return self.daemon.tenants()["borrower"]["parked_bytes"]

    def comes_back(self):
        self.owner.free_all()
        eventually(lambda: self.daemon.tenants()["borrower"]["used_bytes"] > 10 * UNIT)
        eventually(lambda: self.parked() == 0)
        assert self.borrower.wrong_stripes() == []
        assert self.borrower.plain(UNIT) == OK
        self.borrower.free_latest()

    def why_it_fell_back(self):
        return " ".join(notice["message"] for notice in self.daemon.notices("FellBack"))

    def falls_back_for(self, cause):
        return eventually(lambda: cause in self.why_it_fell_back())

    def is_in_transit(self):
        records = [
            json.loads(p.read_text()) for p in (self.daemon.state / "tenants").glob("*.json")
        ]
        return any(entry["in_transit"] for record in records for entry in record["suspended"])


def suspended_within_request(daemon):
    """Tenant "a" on GPU 0: `kernel` is suspended, and fits its request once `main` frees."""
    owner = daemon.tenant("owner", 8 * UNIT).holding(0)
    main = daemon.tenant("a", 6 * UNIT, 12 * UNIT, "--on-reclaim=suspend").holding(4 * UNIT)
    kernel = main.sibling().holding(5 * UNIT)
    assert owner.plain(7 * UNIT) == OK
    eventually(lambda: daemon.tenants()["a"]["suspended_pids"] == [kernel.pid])
    return owner, main, kernel
