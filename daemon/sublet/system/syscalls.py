"""System calls that some builds of Python, or all, have no function for."""

import ctypes
import os

_syscall = ctypes.CDLL(None, use_errno=True).syscall


def call(*arguments: int | bytes) -> int:
    """The newer calls have the same numbers on every architecture that has a GPU."""
    result: int = _syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
