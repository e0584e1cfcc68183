"""Which driver the daemon and its tenants load: the node's own, or the simulated one."""

import ctypes
import os
from dataclasses import dataclass
from pathlib import Path

from sublet.settings import Settings
from sublet.system.errors import StartError

MPS_TOOL = "nvidia-cuda-mps-control"


@dataclass(frozen=True)
class DriverFiles:
    folder: Path | None = None  # of a driver that programs would not find by themselves

    def preloads(self, folder_as_seen: Path | None = None) -> list[str]:
        folder = self.folder and (folder_as_seen or self.folder)
        return [f"{folder}/libcuda.so.1", f"{folder}/libnvidia-ml.so.1"] if folder else []

    @property
    def mps_tool(self) -> str:
        return str(self.folder / "bin" / MPS_TOOL) if self.folder else MPS_TOOL


def load(settings: Settings) -> DriverFiles:
    if not settings.simulate:
        return DriverFiles()
    import sublet_simulator

    try:
        sublet_simulator.install(settings.state.simulator, settings.simulate)
    except ValueError as error:
        raise StartError(f"--simulate: {error}") from error
    # It names real GPUs, and in a container would hide the simulated ones.
    os.environ.pop("NVIDIA_VISIBLE_DEVICES", None)
    # pynvml asks for the library by name, and is then given this one.
    ctypes.CDLL(str(settings.state.simulator / "libnvidia-ml.so.1"))
    return DriverFiles(settings.state.simulator)
