"""What the stock scheduler is told of each GPU."""

from collections.abc import Set
from dataclasses import dataclass

from sublet_statemachine.admission import Standing
from sublet_statemachine.fraction import Mode
from sublet_statemachine.modes import State
from sublet_statemachine.sizes import MIB
from sublet_statemachine.usage import Gpu

DRIVER = "sublet"  # and the DeviceClass
ANY_MODE, CLOSED = "any", "closed"
# Each claim takes one seat. A GPU whose mode is still open has only one, so that the scheduler
# cannot place both modes on it before the node has told it which came first.
MANY_SEATS = 1024


@dataclass(frozen=True)
class Offer:
    gpu: Gpu
    mode: str  # a Mode, ANY_MODE or CLOSED
    memory: int
    compute: int

    @property
    def seats(self) -> int:
        return 1 if self.mode == ANY_MODE else MANY_SEATS


def offer_of(
    standing: Standing, claimed: Mode | None, modes: Set[Mode], unclaimed: tuple[int, int] = (0, 0)
) -> Offer:
    """`claimed` is the mode of the claims on it, and `modes` those that the node can serve now.

    `unclaimed` is the memory and compute of tenants that the scheduler does not know of.
    """
    gpu = standing.gpu
    memory, compute = (gpu.capacity - unclaimed[0]) // MIB * MIB, 100 - unclaimed[1]
    running = None if standing.state is State.IDLE else standing.last_mode
    if taken := {mode for mode in (claimed, running) if mode}:
        modes = modes & taken if len(taken) == 1 else set()
    if not modes or standing.drain_causes or gpu.mig or memory < MIB:
        return Offer(gpu, CLOSED, max(memory, MIB), compute)
    return Offer(gpu, ANY_MODE if len(modes) > 1 else min(modes), memory, compute)
