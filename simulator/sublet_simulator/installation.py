"""Puts the simulated driver's files into a directory."""

import fcntl
import os
import re
import shlex
import struct
import sys
from pathlib import Path

from sublet_simulator import ledger, uuid

PACKAGE = Path(__file__).parent
LIBRARIES = ("libcuda.so.1", "libnvidia-ml.so.1")
PROGRAMS = {"nvidia-cuda-mps-control": "cli", "nvidia-cuda-mps-server": "server"}
UNITS = {"Mi": 1 << 20, "Gi": 1 << 30}
DRIVERS = {
    "580": (580, ledger.Backend.NO_LIMITS),
    "615": (615, ledger.Backend.MISC),
    "615-dmem": (615, ledger.Backend.DMEM),
}
FLOCK = struct.Struct("hhqqi4x")


def install(directory: Path, spec: str) -> None:
    wanted = _new_ledger(spec)
    (directory / "bin").mkdir(parents=True, exist_ok=True)
    for folder in (directory, directory / "bin"):
        folder.chmod(0o755)
    one_at_a_time = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(one_at_a_time, fcntl.LOCK_EX)
        _install_ledger(directory, wanted, spec)
        for name in LIBRARIES:
            _replace(directory / name, (PACKAGE / name).read_bytes(), 0o755)
        for name, module in PROGRAMS.items():
            _replace(directory / "bin" / name, _launcher(module), 0o755)
    finally:
        os.close(one_at_a_time)


def _new_ledger(spec: str) -> ledger.Ledger:
    problem = f"cannot simulate {spec!r}"
    match = re.fullmatch(r"([0-9]+)x([0-9]+)(Mi|Gi)(?:@(.*))?", spec)
    if not match:
        raise ValueError(f"{problem}: write COUNTxSIZE in Mi or Gi, such as 2x16Gi or 1x80Gi@615")
    count, total = int(match[1]), int(match[2]) * UNITS[match[3]]
    driver = "580" if match[4] is None else match[4]
    if not 1 <= count <= ledger.MAX_GPUS:
        raise ValueError(f"{problem}: the number of GPUs must be from 1 to {ledger.MAX_GPUS}")
    if not 16 * UNITS["Mi"] <= total <= 1024 * UNITS["Gi"]:
        raise ValueError(f"{problem}: the size must be from 16Mi to 1024Gi")
    if driver not in DRIVERS:
        raise ValueError(f"{problem}: the driver must be one of {', '.join(DRIVERS)}")
    fresh = ledger.Ledger(ledger.LAYOUT, *DRIVERS[driver], count, total)
    for index in range(count):
        fresh.uuids[index].value = uuid(index).encode()
    return fresh


def _hardware(of: ledger.Ledger) -> tuple[int, ...]:
    return of.driver, of.backend, of.gpu_count, of.total


def _install_ledger(directory: Path, wanted: ledger.Ledger, spec: str) -> None:
    try:
        present = ledger.attach(directory)
    except (FileNotFoundError, ValueError):
        pass
    else:
        if _hardware(present) == _hardware(wanted):
            return
        if _is_in_use(directory, present):
            raise ValueError(
                f"cannot simulate {spec!r}: a process still holds memory on the different GPUs"
                f" that are simulated in {directory}"
            )
    # The ledger goes first and comes last, so that it is never seen with the wrong locks.
    (directory / "ledger").unlink(missing_ok=True)
    (directory / "locks").unlink(missing_ok=True)
    _replace(directory / "locks", b"", 0o666)
    _replace(directory / "ledger", bytes(wanted), 0o666)


def _is_in_use(directory: Path, present: ledger.Ledger) -> bool:
    locks = os.open(directory / "locks", os.O_RDWR)
    for index, process in enumerate(present.processes[: present.process_count]):
        if any(holding.used for holding in process.gpus):
            question = FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, index, 1, 0)
            if FLOCK.unpack(fcntl.fcntl(locks, fcntl.F_OFD_GETLK, question))[0] != fcntl.F_UNLCK:
                # Left open: the holder may be this process, whose lock a close would drop.
                return True
    os.close(locks)
    return False


def _replace(path: Path, content: bytes, mode: int) -> None:
    """Running programs may have the old file mapped, so it is never rewritten."""
    if path.exists() and path.read_bytes() == content:
        return
    fresh = path.with_name(f".{path.name}.new")
    fresh.write_bytes(content)
    fresh.chmod(mode)
    fresh.replace(path)


def _launcher(module: str) -> bytes:
    code = (
        f"import sys; sys.path.append({str(PACKAGE.parent)!r}); del sys.argv[0];"
        f" from sublet_simulator.mps import {module}; sys.exit({module}.main())"
    )
    command = shlex.join([sys.executable, "-I", "-S", "-c", code])
    return f'#!/bin/sh\nexec {command} "$0" "$@"\n'.encode()
