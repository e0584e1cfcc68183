"""The options of `sublet run`, and where things lie in its state folder."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from sublet_statemachine.annotations import Contract

HOST = Path("/proc/1/root")  # the host's files, from a Pod too


@dataclass(frozen=True)
class StateDir:
    root: Path

    @property
    def control_socket(self) -> Path:
        return self.root / "control"

    @property
    def tenants(self) -> Path:
        return self.root / "tenants"

    @property
    def private(self) -> Path:
        return self.root / "private"

    @property
    def gpus(self) -> Path:
        return self.root / "gpus"

    @property
    def libraries(self) -> Path:
        return self.root / "lib"

    @property
    def spare(self) -> Path:
        return self.root / "spare"

    @property
    def uncleared(self) -> Path:
        return self.root / "uncleared"

    @property
    def mps(self) -> Path:
        return self.root / "mps"

    @property
    def history(self) -> Path:
        return self.root / "history"

    @property
    def pods(self) -> Path:
        return self.root / "pods"

    @property
    def reservations(self) -> Path:
        return self.root / "reservations"

    @property
    def doorkeeper(self) -> Path:
        return self.root / "doorkeeper"

    @property
    def simulator(self) -> Path:
        return self.root / "simulator"

    @property
    def overrides(self) -> Path:
        return self.root / "orders.json"


class Engine(StrEnum):
    GUARD = "guard"
    NATIVE = "native"


class Placement(StrEnum):
    ANNOTATIONS = "annotations"
    DRA = "dra"


@dataclass(frozen=True)
class Settings:
    state: StateDir
    contract: Contract
    listen: tuple[str, int]
    node_name: str
    kubeconfig: Path | None
    nri_socket: Path | None
    standalone: bool
    simulate: str | None
    engine: Engine
    inject_cdi_device: bool
    required_plugin: bool
    claim_timeout: float
    host_budget: int | None
    return_delay: float
    suspend_timeout: float | None
    mps_timeout: float
    detach_mps: bool
    observe_only: bool
    user_request: int | None
    user_compute_request: int
    placement: Placement
    kubelet_dir: Path
    cdi_dir: Path
    nri_plugin_dir: Path
