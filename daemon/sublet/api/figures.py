"""What the packages beside this one know, and status and the page show."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sublet.node.gpus import ManagedGpu


@dataclass(frozen=True)
class Figures:
    peak: Callable[[str, str], int | None]  # by a tenant's ID and a GPU's UUID
    utilization: Callable[[ManagedGpu, str], float | None]  # by a tenant's ID
    mps_utilization: Callable[[ManagedGpu], float | None]
    waiting: Callable[[], list[dict[str, Any]]]
