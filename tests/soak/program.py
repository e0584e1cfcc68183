# ruff: noqa: F821
"""Blocks of memory with known contents, for worker.py to load after contents.py and moving.py."""

blocks = []  # each is its address, its size, the word that fills it, and its release


def own_mapping(size):
    global latest
    handle, address = c_uint64(), reserve(size)
    if result := cuda.cuMemCreate(byref(handle), c_size_t(size), placement(), NOTHING):
        return result
    map_at(address.value, size, handle)
    latest = address
    return kept(cuda.cuMemRelease(handle), lambda: cuda.cuMemUnmap(address, c_size_t(size)))


def take(kind, size, word):
    if result := globals()[kind](size):
        return result
    address = 0 if kind in ("array", "graph") else latest.value
    blocks.append([address, size, word, releases.pop()])
    if address:
        check(cuda.cuStreamSynchronize(stream))
        check(cuda.cuMemsetD32_v2(c_uint64(address), word, c_size_t(size // 4)))
        check(cuda.cuMemcpyHtoD_v2(c_uint64(address), patch_of(word).tobytes(), c_size_t(PATCH)))
    return cuda.cuCtxSynchronize()


def drop(index):
    return blocks.pop(index)[3]()


def work(index, milliseconds):
    """A kernel adds one to all of a block but its patch."""
    module, kernel, block = c_void_p(), c_void_p(), blocks[index]
    check(cuda.cuModuleLoadData(byref(module), b"any"))
    check(cuda.cuModuleGetFunction(byref(kernel), module, b"add_slowly"))
    address, size = (block[0] + PATCH, block[1] - PATCH) if block[0] else (0, 0)
    values = c_uint64(address), c_uint64(size), c_uint(1), c_uint(milliseconds)
    arguments = (c_void_p * 4)(*map(ctypes.addressof, values))
    check(cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, None))
    additions[block[2]] += 1
    return cuda.cuStreamSynchronize(stream)


additions = collections.Counter()


def wrong_blocks():
    """Each has its patch, and is read again every 16 MiB."""

    def is_right(address, size, word):
        filled = [word + additions[word]] * (PATCH // 4)
        places = range(address + size - PATCH, address, -STRIPE)
        is_filled = all(read_words(at) == filled for at in places)
        return is_filled and read_words(address) == patch_of(word).tolist()

    return sum(not is_right(*block[:3]) for block in blocks if block[0])


def nvml_rows(gpu):
    nvml, handle, count = ctypes.CDLL("libnvidia-ml.so.1"), c_void_p(), c_uint(256)
    rows = (c_uint64 * 3 * count.value)()
    check(nvml.nvmlInit_v2() or nvml.nvmlDeviceGetHandleByIndex_v2(gpu, byref(handle)))
    check(nvml.nvmlDeviceGetComputeRunningProcesses_v3(handle, byref(count), rows))
    return [(row[0] & 0xFFFFFFFF, row[1]) for row in rows[: count.value]]
