import json

from support import MIB, OK, eventually

UNIT = 128 * MIB  # small, since the daemon checks that the host really has the memory


class Scene:
    """On a GPU of 16 units, an owner of 10 and a borrower that holds 10 on a request of 1."""

    def __init__(self, daemon, action, *options, allocate="plain"):
        self.daemon = daemon
        self.owner = daemon.tenant("owner", 10 * UNIT, None, *options).holding(0)
        action = [f"--on-reclaim={action}"] if action else []
        self.borrower = daemon.tenant("borrower", UNIT, 12 * UNIT, *action, *options).holding(0)
        assert getattr(self.borrower, allocate)(10 * UNIT) == OK

    def claim(self):
        """For a little over 2 units more than are free."""
        assert self.owner.plain(8 * UNIT) == OK

    def parked(self):
        return self.daemon.tenants()["borrower"]["parked_bytes"]

    def comes_back(self):
        self.owner.free_all()
        eventually(lambda: self.daemon.tenants()["borrower"]["used_bytes"] > 10 * UNIT)
        eventually(lambda: self.parked() == 0)
        assert self.borrower.plain(UNIT) == OK
        self.borrower.free_latest()

    def why_it_fell_back(self):
        return " ".join(notice["message"] for notice in self.daemon.notices("FellBack"))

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
