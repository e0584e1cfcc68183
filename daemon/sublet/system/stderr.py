"""Writes a line to the standard error of other processes. It can block: keep it off the loop."""

import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from sublet.system import procfs

type FileId = tuple[int, int]  # device and inode

_PSEUDO_TERMINALS = range(136, 144)
_LOG_NAME = re.compile(r".*\.(log|err|out)(\.\d+)?|.*stderr")


def tell(pids: Iterable[int], line: str, known_log: FileId | None) -> None:
    told = set()
    for pid in pids:
        with suppress(OSError):
            place = os.open(f"/proc/{pid}/fd/2", os.O_PATH)
            try:
                file = os.fstat(place)
                if _id_of(file) not in told and _is_log_of(pid, file, known_log):
                    told.add(_id_of(file))
                    append(place, line)
            finally:
                os.close(place)


def _id_of(file: os.stat_result) -> FileId:
    return file.st_dev, file.st_ino


def _is_log_of(pid: int, file: os.stat_result, known_log: FileId | None) -> bool:
    """A program that has closed its standard error gives descriptor 2 to whatever it opens next."""
    flags = re.search(rb"flags:\s*([0-7]+)", procfs.read(pid, "fdinfo/2"))
    opened = int(flags[1], 8) if flags else os.O_WRONLY
    # Standard error is inherited, so it is never closed on exec.
    if opened & os.O_CLOEXEC or opened & os.O_ACCMODE == os.O_RDONLY:
        return False
    if not stat.S_ISREG(file.st_mode):
        is_terminal = stat.S_ISCHR(file.st_mode) and os.major(file.st_rdev) in _PSEUDO_TERMINALS
        return is_terminal or stat.S_ISFIFO(file.st_mode)
    process = Path(f"/proc/{pid}")
    # We write as root, so a tenant must not be able to aim that at somebody else's file.
    if file.st_uid != process.stat().st_uid or not file.st_mode & 0o200:
        return False
    return bool(
        _id_of(file) == known_log
        or _LOG_NAME.fullmatch((process / "fd/2").readlink().name)
        or _id_of(file) == _id_of((process / "fd/1").stat())
    )


def append(place: int, line: str) -> None:
    flags = os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY
    fd = os.open(f"/proc/self/fd/{place}", flags)
    try:
        os.write(fd, line.encode())
    finally:
        os.close(fd)
