"""A container's own /etc/ld.so.preload, which lies under the one that brings the guard.

The image is not there yet when the container is created. So its file is read just before the
entrypoint runs, and added to ours.
"""

import asyncio
import ctypes
import os
import stat
import threading
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path

PRELOAD_FILE = Path("/etc/ld.so.preload")
PODS_PRELOAD_FILE = Path("/.sublet-preload")  # where a Pod's own mount of that file is put
LONGEST = 1 << 16
READ_SECONDS = 1

_CLONE_FS, _CLONE_NEWNS = 0x200, 0x20000
_SYS_OPEN_TREE, _OPEN_TREE_CLONE, _AT_FDCWD = 428, 1, -100
_libc = ctypes.CDLL(None, use_errno=True)
_unshare, _setns, _syscall = _libc.unshare, _libc.setns, _libc.syscall


async def add_own_preloads(preload: Path, pid: int) -> None:
    """Raises OSError."""
    if Path(f"/proc/{pid}/ns/mnt").samefile("/proc/self/ns/mnt"):
        return
    text: Future[bytes] = Future()

    def read() -> None:
        if not text.set_running_or_notify_cancel():
            return
        try:
            text.set_result(_read_inside(pid))
        except OSError as error:
            text.set_exception(error)

    # The thread stays in the container's file system, so it must not be a pool's.
    threading.Thread(target=read, daemon=True).start()
    if theirs := await asyncio.wait_for(asyncio.wrap_future(text), READ_SECONDS):
        with preload.open("r+b") as file:  # in place, as it is mounted
            ours = file.readline().rstrip(b"\n")
            file.seek(0)
            file.write(ours + b"\n" + theirs)


def _read_inside(pid: int) -> bytes:
    with ExitStack() as opened:

        def kept(descriptor: int) -> int:
            opened.callback(os.close, _checked(descriptor))
            return descriptor

        proc = kept(os.open("/proc", os.O_PATH))
        namespace = kept(os.open(f"{pid}/ns/mnt", os.O_RDONLY, dir_fd=proc))
        _checked(_unshare(_CLONE_FS))
        _checked(_setns(namespace, _CLONE_NEWNS))
        path = PODS_PRELOAD_FILE if PODS_PRELOAD_FILE.exists() else PRELOAD_FILE.resolve()
        # A copy of the folder's mount has none of the mounts that cover its files.
        flags = _OPEN_TREE_CLONE | os.O_CLOEXEC
        folder = kept(
            os.open("/", os.O_PATH)
            if path == PODS_PRELOAD_FILE
            else _syscall(_SYS_OPEN_TREE, _AT_FDCWD, bytes(path.parent), flags)
        )
        found = kept(os.open(path.name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder))
        if not _may_be_shown(path, os.fstat(found), os.fstat(folder)):
            return b""
        return os.read(kept(os.open(f"self/fd/{found}", os.O_RDONLY, dir_fd=proc)), LONGEST)


def _may_be_shown(path: Path, file: os.stat_result, folder: os.stat_result) -> bool:
    """The daemon is root, and must not copy what a link or a volume hides from the container."""
    is_of_image = path != PODS_PRELOAD_FILE and folder.st_dev == Path("/").stat().st_dev
    is_public = path in (PRELOAD_FILE, PODS_PRELOAD_FILE) and bool(file.st_mode & stat.S_IROTH)
    return stat.S_ISREG(file.st_mode) and (is_of_image or is_public)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
