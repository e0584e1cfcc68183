"""Process descriptors, as plain system calls: some builds of Python lack the two functions."""

import ctypes
import os

# The numbers are the same on every architecture that has a GPU.
_SEND_SIGNAL, _OPEN = 424, 434
_syscall = ctypes.CDLL(None, use_errno=True).syscall


def open_process(pid: int) -> int:
    return _call(_OPEN, pid, 0)


def send_signal(pidfd: int, number: int) -> None:
    _call(_SEND_SIGNAL, pidfd, number, 0, 0)


def _call(*arguments: int) -> int:
    result: int = _syscall(*map(ctypes.c_long, arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
