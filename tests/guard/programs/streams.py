"""Stream-ordered allocation on several streams, for worker.py to load."""

# ruff: noqa: F821
import random

streams = [c_void_p() for _ in range(4)]
for each in streams:
    check(cuda.cuStreamCreate(byref(each), 1))


def take(size, number):
    check(cuda.cuMemAllocAsync(byref(address := c_uint64()), c_size_t(size), streams[number]))
    return address.value


def give(address, number):
    check(cuda.cuMemFreeAsync(c_uint64(address), streams[number]))


def default_pool():
    check(cuda.cuDeviceGetDefaultMemPool(byref(handle := c_void_p()), device))
    return handle


def set_threshold(size):
    check(cuda.cuMemPoolSetAttribute(default_pool(), 4, byref(c_uint64(size))))


def pool_figures():
    figures = {"reserved": c_uint64(), "used": c_uint64()}
    for attribute, value in zip((5, 7), figures.values(), strict=True):
        check(cuda.cuMemPoolGetAttribute(default_pool(), attribute, byref(value)))
    return {name: value.value for name, value in figures.items()}


def churn_streams(count, steps):
    """Each allocation is filled with a word of its own. Returns those that had lost it."""
    wrong = []

    def release(address, size, word, number):
        found = (c_uint * 2)()
        for index, at in enumerate((address, address + size - 4)):
            arguments = byref(found, 4 * index), c_uint64(at), c_size_t(4), streams[number]
            check(cuda.cuMemcpyDtoHAsync_v2(*arguments))
        wrong.extend([word] * (list(found) != [word, word]))
        check(cuda.cuMemsetD32Async(c_uint64(address), 0, c_size_t(size // 4), streams[number]))
        give(address, number)

    def loop(number):
        chance, live = random.Random(number), []
        check(cuda.cuCtxSetCurrent(context))
        for word in range(number * steps + 1, (number + 1) * steps + 1):
            size = 4 * chance.randint(1, 2 ** chance.randint(1, 23))
            address = take(size, number)
            fill = c_uint64(address), word, c_size_t(size // 4), streams[number]
            check(cuda.cuMemsetD32Async(*fill))
            live.append((address, size, word, number))
            if len(live) > 8:
                release(*live.pop(chance.randrange(len(live))))
            if word % 100 == 0:
                check(cuda.cuMemPoolTrimTo(default_pool(), c_size_t()))
        for each in live:
            release(*each)

    threading.excepthook = lambda failure: wrong.append(repr(failure.exc_value))
    threads = [threading.Thread(target=loop, args=(number,)) for number in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return wrong
