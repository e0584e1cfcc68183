"""A real CUDA client, run in a process of its own because the driver may hang it.

`cap BYTES guard|CGROUP` asks for more than the limit that the guard or that cgroup should set,
without making a context, so it takes no GPU memory.
`context` makes one on the first GPU; `connect` stops short of that. Each prints CUDA's result.
This file runs by its path, and imports nothing of sublet.
"""

import ctypes
import sys
from pathlib import Path

_PINNED, _DEVICE = 1, 1


def probe(what: str, *arguments: str) -> int:
    cgroup = what == "cap" and arguments[1] != "guard" and arguments[1]
    if cgroup:
        Path(cgroup, "cgroup.procs").write_text("0")
    cuda = ctypes.CDLL("libcuda.so.1")
    if (result := cuda.cuInit(0)) or what == "connect":
        return int(result)
    if what == "context":
        result = cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)
        return int(result or cuda.cuDevicePrimaryCtxRelease_v2(0))
    limit, total = int(arguments[0]), ctypes.c_size_t()
    cuda.cuDeviceTotalMem_v2(ctypes.byref(total), 0)
    if total.value != limit and not cgroup:
        sys.exit("the guard is not loaded; is the state folder mounted noexec?")
    placement = (ctypes.c_int * 8)(_PINNED, 0, _DEVICE, 0)
    handle, flags = ctypes.c_uint64(), ctypes.c_uint64(0)
    return int(cuda.cuMemCreate(ctypes.byref(handle), ctypes.c_size_t(2 * limit), placement, flags))


if __name__ == "__main__":
    print(probe(*sys.argv[1:]))
