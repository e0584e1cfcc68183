"""The driver's process checkpoint, in a process of its own because any of its calls can hang.

    checkpoint.py suspend|restore|settle PID LOCK_FILE SECONDS

It prints the state that the process ends up in, or fails with the reason. `suspend` first prints
"locked" and waits for "go"; at any other answer it unlocks. If it fails and the process runs on,
it prints "running" and the reason. `settle` undoes a suspension and completes a restore that were
cut short. This file runs by its path.
"""

import ctypes
import fcntl
import os
import signal
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

STATES = ("running", "locked", "checkpointed", "failed")
_UNSUPPORTED = 801
_LOCK_MILLISECONDS = 5000


class CheckpointError(Exception):
    pass


class Process:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._cuda = ctypes.CDLL("libcuda.so.1")
        if not hasattr(self._cuda, "cuCheckpointProcessLock"):
            raise CheckpointError("this driver has no process checkpoint, which came with 570")
        if result := self._cuda.cuInit(0):
            raise CheckpointError(f"cuInit gave CUDA error {result}")

    def call(self, step: str, first_word: int = 0) -> int:
        """Each takes 64 bytes of arguments, or writes its answer there."""
        arguments = (ctypes.c_uint * 16)(first_word)
        result = getattr(self._cuda, f"cuCheckpointProcess{step}")(self._pid, arguments)
        if result:
            cause = "does not support this process" if result == _UNSUPPORTED else "failed"
            raise CheckpointError(
                f"the driver's checkpoint {cause} ({step} gave CUDA error {result})"
            )
        return int(arguments[0])

    def state(self) -> str:
        return STATES[self.call("GetState")]


def suspend(pid: int) -> str:
    try:
        process = Process(pid)
        process.call("Lock", _LOCK_MILLISECONDS)
    except CheckpointError as error:
        return f"running {error}"
    with suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), b"locked\n")
    # A checkpoint that fails can leave the process broken, so nothing is undone after this.
    process.call("Checkpoint" if sys.stdin.readline() == "go\n" else "Unlock")
    return process.state()


def finish(pid: int, restore: bool) -> str:
    process = Process(pid)
    if restore and process.state() == "checkpointed":
        process.call("Restore")
    if process.state() == "locked":
        process.call("Unlock")
    return process.state()


def main(action: str, pid: str, lock_file: str, seconds: str) -> None:
    signal.alarm(int(seconds))  # the daemon that would end us at the deadline may die first
    with ExitStack() as held:
        with suppress(OSError):  # a state folder that takes no file must cost nobody its life
            os.umask(0o077)  # the tenant sees that folder, and could hold the lock against us
            lock = held.enter_context(Path(lock_file).open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX)  # the helper of an earlier daemon may still be at work
        try:
            print(
                suspend(int(pid)) if action == "suspend" else finish(int(pid), action != "settle")
            )
        except CheckpointError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
