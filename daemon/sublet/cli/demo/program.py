"""An ordinary CUDA program that knows nothing of sublet. It runs by its path.

For each size that it reads it allocates that much, and prints CUDA's result and the GPU's size.
"""

import ctypes
import sys

if __name__ == "__main__":
    cuda = ctypes.CDLL("libcuda.so.1")
    context, total = ctypes.c_void_p(), ctypes.c_size_t()
    failure = (
        cuda.cuInit(0)
        or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        or cuda.cuCtxSetCurrent(context)
        or cuda.cuDeviceTotalMem_v2(ctypes.byref(total), 0)
    )
    for line in sys.stdin:
        address, size = ctypes.c_uint64(), ctypes.c_size_t(int(line))
        print(failure or cuda.cuMemAlloc_v2(ctypes.byref(address), size), total.value, flush=True)
