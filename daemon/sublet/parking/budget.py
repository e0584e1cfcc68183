"""The node-wide budget of host memory for parked GPU memory."""

from collections.abc import Iterator
from contextlib import contextmanager

from sublet.node import Node
from sublet.parking import host_memory
from sublet.tenant import Tenant
from sublet_statemachine.fraction import OnReclaim
from sublet_statemachine.sizes import format_size


class NoRoomError(Exception):
    """There is not the host memory, or not the time."""


class Budget:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._promised = 0
        self.total = node.settings.host_budget or host_memory.node_memory("MemTotal") // 2

    @property
    def used(self) -> int:
        return self._promised + sum(map(self._held_by, self._node.tenants.values()))

    def _held_by(self, tenant: Tenant) -> int:
        suspended = [each for each in tenant.suspended.values() if not each.in_transit]
        held = sum(size for each in suspended for size in each.sizes.values())
        if tenant.fraction.on_reclaim is OnReclaim.SPILL:
            uuid, share = next(iter(tenant.shares.items()))
            accounts = self._node.pages[tenant.id].accounts(uuid).values()
            # The tenant wrote these figures, and must not be able to use up the others' budget.
            held += min(share.limit, sum(each.spilled + each.spare for each in accounts))
        return held

    @contextmanager
    def taking(self, pid: int, size: int) -> Iterator[None]:
        """For as long as that process is moving that much. Raises NoRoomError."""
        if size and size > self.total - self.used:
            left = format_size(max(0, self.total - self.used))
            raise NoRoomError(f"only {left} is left of the node's --host-budget")
        if size and (lack := host_memory.lack_of_room(pid, size, self._promised)):
            raise NoRoomError(f"{format_size(size)} does not fit in host memory: {lack}")
        self._promised += size
        try:
            yield
        finally:
            self._promised -= size
