"""nvidia-cuda-mps-server: answers each line from the control daemon with a number."""

import ctypes
import os
import sys
from pathlib import Path


def main() -> int:
    Path("/proc/self/comm").write_text(Path(sys.argv[0]).name)
    # The server numbers GPUs as the ledger does, and must not become its own client.
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    os.environ.pop("NVIDIA_VISIBLE_DEVICES", None)
    os.environ["CUDA_MPS_PIPE_DIRECTORY"] = os.devnull
    cuda = ctypes.CDLL(str(Path(sys.argv[0]).parent.parent / "libcuda.so.1"))
    cuda.simulatorSerial.restype = ctypes.c_uint64
    if cuda.cuInit(0):
        return 1
    for line in sys.stdin:
        match line.split():
            case ["hold" | "release" as verb, gpu]:
                print(cuda.simulatorHoldServerMemory(int(gpu), verb == "hold"), flush=True)
            case _:
                print(cuda.simulatorSerial(), flush=True)
    return 0
