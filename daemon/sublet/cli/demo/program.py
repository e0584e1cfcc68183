"""An ordinary CUDA program that knows nothing of sublet. It runs by its path.

For each size that it reads it allocates and fills that much. For an empty line it reads some of
each part back. It prints 0 if all went well, and the GPU's size.
"""

import ctypes
import sys

MIB = 1 << 20
cuda = ctypes.CDLL("libcuda.so.1")
ranges: list[range] = []


def allocate(size: int) -> int:
    address = ctypes.c_uint64()
    if failure := cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(size)):
        return int(failure)
    ranges.append(range(address.value, address.value + size, 16 * MIB))
    return int(cuda.cuMemsetD32_v2(address, len(ranges), ctypes.c_size_t(size // 4)))


def count_wrong() -> int:
    wrong, word = 0, ctypes.c_uint()
    for number, addresses in enumerate(ranges, 1):
        for address in map(ctypes.c_uint64, addresses):
            failure = cuda.cuMemcpyDtoH_v2(ctypes.byref(word), address, ctypes.c_size_t(4))
            wrong += bool(failure) or word.value != number
    return wrong


if __name__ == "__main__":
    context, total = ctypes.c_void_p(), ctypes.c_size_t()
    failure = (
        cuda.cuInit(0)
        or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        or cuda.cuCtxSetCurrent(context)
        or cuda.cuDeviceTotalMem_v2(ctypes.byref(total), 0)
    )
    for line in sys.stdin:
        result = failure or (allocate(int(line)) if line.strip() else count_wrong())
        print(result, total.value, flush=True)
