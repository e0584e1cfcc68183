"""The options of `sublet run`."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from sublet.state_dir import StateDir
from sublet_statemachine.annotations import Contract


class Engine(StrEnum):
    GUARD = "guard"
    NATIVE = "native"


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
    suspend_timeout: float
    mps_timeout: float
    detach_mps: bool
    observe_only: bool
