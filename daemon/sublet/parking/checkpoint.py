"""The driver's process checkpoint, in a process of its own because any of its calls can hang.

    checkpoint.py suspend|restore|settle PID LOCK_FILE SECONDS

It prints the state that the process ends up in, or fails with the reason. `settle` undoes a
suspension and completes a restore that were cut short. This file runs by its path.
"""

import ctypes
import fcntl
import os
import signal
import sys
from pathlib import Path

STATES = ("running", "locked", "checkpointed", "failed")
_UNSUPPORTED = 801
_LOCK_MILLISECONDS = 5000


class Process:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._cuda = ctypes.CDLL("libcuda.so.1")
        if not hasattr(self._cuda, "cuCheckpointProcessLock"):
            sys.exit("this driver has no process checkpoint, which came with 570")
        if result := self._cuda.cuInit(0):
            sys.exit(f"cuInit gave CUDA error {result}")

    def call(self, step: str, first_word: int = 0) -> int:
        """Each takes 64 bytes of arguments, or writes its answer there."""
        arguments = (ctypes.c_uint * 16)(first_word)
        result = getattr(self._cuda, f"cuCheckpointProcess{step}")(self._pid, arguments)
        if result:
            cause = "does not support this process" if result == _UNSUPPORTED else "failed"
            sys.exit(f"the driver's checkpoint {cause} ({step} gave CUDA error {result})")
        return int(arguments[0])

    def state(self) -> str:
        return STATES[self.call("GetState")]


def main(action: str, pid: str, lock_file: str, seconds: str) -> None:
    signal.alarm(int(seconds))  # the daemon that would end us at the deadline may die first
    os.umask(0o077)  # the tenant sees that folder, and could hold the lock against us
    with Path(lock_file).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # the helper of an earlier daemon may still be at work
        process = Process(int(pid))
        if action == "suspend":
            process.call("Lock", _LOCK_MILLISECONDS)
            process.call("Checkpoint")
        else:
            if action == "restore" and process.state() == "checkpointed":
                process.call("Restore")
            if process.state() == "locked":
                process.call("Unlock")
        print(process.state())


if __name__ == "__main__":
    main(*sys.argv[1:])
