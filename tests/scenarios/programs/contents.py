# ruff: noqa: F821
"""Memory whose every word is known, for worker.py, which loads this file into its own namespace."""

import collections
import random
from array import array as words

STRIPE = 16 * MIB
PATCH = 4096
IN_FLIGHT = 3


def background_of(stripe):
    return 0x01020304 + (stripe << 12)


def patch_of(stripe):
    return words("I", random.Random(stripe).randbytes(PATCH))


def write_stripes(size, ptx, kind="plain"):
    """Each stripe repeats a word of its own, and has a patch of random bytes in its middle."""
    global start, length, add_slowly, added
    check(size and (globals()[kind](size) or cuda.cuStreamSynchronize(stream)))
    start, length, add_slowly, added, module = (
        size and latest.value,
        size,
        c_void_p(),
        0,
        c_void_p(),
    )
    check(cuda.cuModuleLoadData(byref(module), ptx.encode()))
    check(cuda.cuModuleGetFunction(byref(add_slowly), module, b"add_slowly"))
    for stripe, at in enumerate(range(start, start + length, STRIPE)):
        middle, patch = c_uint64(at + STRIPE // 2), patch_of(stripe).tobytes()
        check(cuda.cuMemsetD32_v2(c_uint64(at), background_of(stripe), c_size_t(STRIPE // 4)))
        check(cuda.cuMemcpyHtoD_v2(middle, patch, c_size_t(PATCH)))
    check(cuda.cuCtxSynchronize())


def read_words(address):
    found = ctypes.create_string_buffer(PATCH)
    check(cuda.cuMemcpyDtoH_v2(found, c_uint64(address), c_size_t(PATCH)))
    return words("I", found.raw).tolist()


def wrong_stripes():
    """Those whose two ends or patch lack what was written, or what kernels have added since."""
    check(cuda.cuCtxSynchronize())
    wrong = []
    for stripe, at in enumerate(range(start, start + length, STRIPE)):
        ends = [background_of(stripe)] * (PATCH // 4)
        written = {0: ends, STRIPE // 2: patch_of(stripe), STRIPE - PATCH: ends}
        if any(
            read_words(at + offset) != [(word + added) % 2**32 for word in original]
            for offset, original in written.items()
        ):
            wrong.append(stripe)
    return wrong


def add_one(milliseconds):
    """Queues a kernel that uses all of the stripes for that long."""
    global added
    values = c_uint64(start), c_uint64(length), c_uint(1), c_uint(milliseconds)
    arguments = (c_void_p * 4)(*map(ctypes.addressof, values))
    blocks = attribute(16)
    check(cuda.cuLaunchKernel(add_slowly, blocks, 1, 1, 1024, 1, 1, 0, stream, arguments, None))
    added += 1


def ask_stream():
    return cuda.cuStreamQuery(stream)


def keep_adding(milliseconds):
    """A thread keeps several kernels queued, so that the GPU never falls idle by itself."""
    global stop_adding
    stop, errors, events = threading.Event(), [], collections.deque()
    for _ in range(IN_FLIGHT):
        events.append(c_void_p())
        check(cuda.cuEventCreate(byref(events[-1]), 0))

    def loop():
        try:
            check(cuda.cuCtxSetCurrent(context))
            while not stop.is_set():
                check(cuda.cuEventSynchronize(events[0]))
                add_one(milliseconds)
                check(cuda.cuEventRecord(events[0], stream))
                events.rotate(-1)
        except AssertionError as error:
            errors.append(str(error))

    def stop_adding():
        stop.set()
        thread.join()
        return errors

    thread = threading.Thread(target=loop, daemon=True)
    thread.start()
