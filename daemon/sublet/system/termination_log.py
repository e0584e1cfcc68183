"""The file that the kubelet shows as a container's termination message."""

import ctypes
import os
import re
import stat
from collections.abc import Iterable
from contextlib import ExitStack, suppress

from sublet.system.stderr import append

_SYS_OPENAT2, _RESOLVE_IN_ROOT = 437, 0x10
_syscall = ctypes.CDLL(None).syscall


def find(mount_sources: Iterable[str], pod_uid: str, container: str) -> str | None:
    """By its place on the node, since a tenant has a say in every path inside its container."""
    place = re.compile(rf"/.*/pods/{re.escape(pod_uid)}/containers/{re.escape(container)}/\w+")
    return next(filter(place.fullmatch, mount_sources), None)


def write(path: str, line: str) -> None:
    """It can block: keep it off the loop."""
    with suppress(OSError), ExitStack() as opened:
        opened.callback(os.close, root := os.open("/proc/1/root", os.O_PATH))
        # The kubelet's folder is often a link, which must be followed as the node would.
        how = (ctypes.c_uint64 * 3)(os.O_PATH | os.O_NOFOLLOW | os.O_CLOEXEC, 0, _RESOLVE_IN_ROOT)
        size = ctypes.c_size_t(ctypes.sizeof(how))
        if (place := _syscall(_SYS_OPENAT2, root, os.fsencode(path), how, size)) >= 0:
            opened.callback(os.close, place)
            if stat.S_ISREG(os.fstat(place).st_mode):
                append(place, line)
