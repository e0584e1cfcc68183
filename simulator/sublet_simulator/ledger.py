"""The ledger as Python sees it. These structures mirror driver/ledger.h, which explains them."""

import ctypes
import enum
import mmap
from pathlib import Path

LAYOUT = 3
MAX_GPUS = 16
MAX_PROCESSES = 1024
MAX_CGROUPS = 1024
PATH_SIZE = 512
CHECKPOINT_STEPS = ("lock", "checkpoint", "restore", "unlock", "get_state")


class Backend(enum.IntEnum):
    NO_LIMITS = 0
    MISC = 1
    DMEM = 2


def _numbers(*names: str) -> list[tuple[str, type]]:
    return [(name, ctypes.c_uint64) for name in names]


class StepFault(ctypes.Structure):
    _fields_ = _numbers("hangs", "delay_us", "error")


class Faults(ctypes.Structure):
    _fields_ = (
        *_numbers("nvml_hangs", "driver_not_loaded", "setting_limits_fails", "exit_delay_us"),
        ("lost", ctypes.c_uint64 * MAX_GPUS),
        ("mig", ctypes.c_uint64 * MAX_GPUS),
        ("checkpoint", StepFault * len(CHECKPOINT_STEPS)),
    )


class Holding(ctypes.Structure):
    _fields_ = _numbers("used", "uncharged", "last_tick", "busy_ticks", "runs_until")


class Process(ctypes.Structure):
    _fields_ = (
        *_numbers("serial", "pid", "pid_namespace", "gone_at", "state", "mps_server"),
        *_numbers("managed", "queued"),
        ("gpus", Holding * MAX_GPUS),
        ("cgroup", ctypes.c_char * PATH_SIZE),
        ("pulse", ctypes.c_uint64 * 8),
    )


class Limit(ctypes.Structure):
    _fields_ = _numbers("is_set", "soft", "hard")


class Cgroup(ctypes.Structure):
    _fields_ = (
        *_numbers("inode", "removed"),
        ("gpus", Limit * MAX_GPUS),
        ("directory", ctypes.c_char * PATH_SIZE),
    )


class Ledger(ctypes.Structure):
    _fields_ = (
        *_numbers("layout", "driver", "backend", "gpu_count", "total"),
        ("uuids", ctypes.c_char * 48 * MAX_GPUS),
        ("faults", Faults),
        *_numbers("last_serial", "process_count", "cgroup_count"),
        ("processes", Process * MAX_PROCESSES),
        ("cgroups", Cgroup * MAX_CGROUPS),
    )


def attach(directory: Path) -> Ledger:
    """Map the live ledger: running processes see every change at once."""
    with (directory / "ledger").open("r+b") as file:
        memory = mmap.mmap(file.fileno(), 0)
    if len(memory) != ctypes.sizeof(Ledger) or Ledger.from_buffer(memory).layout != LAYOUT:
        raise ValueError(f"the ledger in {directory} is from another version of the simulator")
    return Ledger.from_buffer(memory)
