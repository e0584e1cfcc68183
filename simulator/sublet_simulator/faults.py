"""Makes the simulated driver in a directory misbehave. Running processes feel a change at once."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sublet_simulator import ledger

CheckpointStep = Literal["lock", "checkpoint", "restore", "unlock", "get_state"]


def hang_nvml(directory: Path, on: bool = True) -> None:
    """Every NVML call blocks, and carries on when this is lifted."""
    ledger.attach(directory).faults.nvml_hangs = on


def unload_driver(directory: Path, on: bool = True) -> None:
    """nvmlInit gives DRIVER_NOT_LOADED."""
    ledger.attach(directory).faults.driver_not_loaded = on


def lose_gpu(directory: Path, gpu: int, on: bool = True) -> None:
    """NVML gives GPU_IS_LOST for this GPU, also when asked for its handle."""
    ledger.attach(directory).faults.lost[gpu] = on


def enable_mig(directory: Path, gpu: int, on: bool = True) -> None:
    ledger.attach(directory).faults.mig[gpu] = on


def delay_exits(directory: Path, seconds: float) -> None:
    """A dead process keeps its memory and its NVML row this long after anyone first looks."""
    ledger.attach(directory).faults.exit_delay_us = round(seconds * 1e6)


def fail_setting_limits(directory: Path, on: bool = True) -> None:
    """nvmlDeviceSetMemoryLimits_v1 gives OPERATING_SYSTEM."""
    ledger.attach(directory).faults.setting_limits_fails = on


def disturb_checkpoint(
    directory: Path, step: CheckpointStep, *, hang: bool = False, seconds: float = 0, error: int = 0
) -> None:
    """The step hangs, is slow, or gives a CUDA error, before it has any effect.

    Calling this with the step alone lifts all three.
    """
    fault = ledger.attach(directory).faults.checkpoint[ledger.CHECKPOINT_STEPS.index(step)]
    fault.error, fault.delay_us, fault.hangs = error, round(seconds * 1e6), hang


def clear(directory: Path) -> None:
    """Lift every fault."""
    ledger.attach(directory).faults = ledger.Faults()


@dataclass(frozen=True)
class Limit:
    cgroup: Path
    gpu: int
    soft: int
    hard: int


def leaked_limits(directory: Path) -> list[Limit]:
    """Every limit that the driver still keeps, which is a leak once its tenant has gone."""
    state = ledger.attach(directory)
    limits = []
    for entry in state.cgroups[: state.cgroup_count]:
        cgroup = Path(entry.directory.decode())
        # dmem keeps a limit in the cgroup's own files, and only its soft part in the ancestors.
        vanished = state.backend == ledger.Backend.DMEM and (entry.removed or not cgroup.exists())
        limits += [
            Limit(cgroup, gpu, limit.soft, limit.hard)
            for gpu, limit in enumerate(entry.gpus)
            if limit.is_set and (limit.soft or not vanished)
        ]
    return limits
