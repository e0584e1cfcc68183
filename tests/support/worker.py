"""A CUDA program under remote control: it evaluates lines from the Unix socket that it is given.

It needs only the standard library, so it runs in Pods too. Allocations return CUDA's result.
"""

import ctypes
import json
import mmap
import os
import socket
import struct
import subprocess
import sys
import threading
from ctypes import byref, c_int, c_size_t, c_uint, c_uint64, c_void_p

MIB = 1 << 20
cuda = ctypes.CDLL("libcuda.so.1")
device = 0
context = c_void_p()
stream = c_void_p()
releases = []
before_exit = []


def check(result):
    assert result == 0, f"CUDA error {result}"


def open_context(ordinal=0):
    global device
    device = ordinal
    result = cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(byref(context), device)
    return result or cuda.cuCtxSetCurrent(context) or cuda.cuStreamCreate(byref(stream), 1)


def memory_info():
    free, total, device_total = c_size_t(), c_size_t(), c_size_t()
    check(cuda.cuMemGetInfo_v2(byref(free), byref(total)))
    check(cuda.cuDeviceTotalMem_v2(byref(device_total), device))
    return {"free": free.value, "total": total.value, "device_total": device_total.value}


def nvml_memory_info():
    nvml, handle = ctypes.CDLL("libnvidia-ml.so.1"), c_void_p()
    old, new = (c_uint64 * 3)(), (c_uint64 * 5)(40 | 2 << 24)
    check(nvml.nvmlInit_v2())
    # NVML numbers all the GPUs of the host, or of the container.
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    name = visible.split(",")[device] if visible else str(device)
    if name.isdigit():
        check(nvml.nvmlDeviceGetHandleByIndex_v2(int(name), byref(handle)))
    else:
        check(nvml.nvmlDeviceGetHandleByUUID(name.encode(), byref(handle)))
    check(nvml.nvmlDeviceGetMemoryInfo(handle, old) or nvml.nvmlDeviceGetMemoryInfo_v2(handle, new))
    return [
        {"total": old[0], "free": old[1], "used": old[2]},
        {"total": new[1], "reserved": new[2], "free": new[3], "used": new[4]},
    ]


def attribute(number):
    value = c_int()
    check(cuda.cuDeviceGetAttribute(byref(value), number, device))
    return value.value


def kept(result, release):
    if result == 0:
        releases.append(release)
    return result


def free_all():
    while releases:
        check(releases.pop()())


def free_latest():
    check(releases.pop()())


PINNED, MANAGED = 1, 2
NOWHERE, ON_DEVICE, IN_DOMAIN = 0, 1, 6


def placement(kind=PINNED, location=ON_DEVICE):
    second_domain = 1 << 8
    return (c_int * 32)(kind, 0, location, device | second_domain * (location == IN_DOMAIN))


def plain(size, allocate=cuda.cuMemAlloc_v2):
    global latest
    address = latest = c_uint64()
    return kept(allocate(byref(address), c_size_t(size)), lambda: cuda.cuMemFree_v2(address))


def pitched(size):
    global latest
    address, pitch, width, height = c_uint64(), c_size_t(), c_size_t(MIB), c_size_t(size // MIB)
    latest = address
    result = cuda.cuMemAllocPitch_v2(byref(address), byref(pitch), width, height, 4)
    return kept(result, lambda: cuda.cuMemFree_v2(address))


def managed(size):
    address = c_uint64()
    result = cuda.cuMemAllocManaged(byref(address), c_size_t(size), 1)
    return kept(result, lambda: cuda.cuMemFree_v2(address))


FOUR_FLOATS = 0x20 | 4 << 32


def array(size):
    handle, shape = c_void_p(), (c_uint64 * 3)(16384, size // (16384 * 16), FOUR_FLOATS)
    return kept(cuda.cuArrayCreate_v2(byref(handle), shape), lambda: cuda.cuArrayDestroy(handle))


def volume(size):
    return (c_uint64 * 5)(1024, 1024, size // (16 * MIB), FOUR_FLOATS, 0)


def array_3d(size):
    handle = c_void_p()
    result = cuda.cuArray3DCreate_v2(byref(handle), volume(size))
    return kept(result, lambda: cuda.cuArrayDestroy(handle))


def mipmapped(size):
    handle = c_void_p()
    result = cuda.cuMipmappedArrayCreate(byref(handle), volume(size), 1)
    return kept(result, lambda: cuda.cuMipmappedArrayDestroy(handle))


def free_async(address):
    return cuda.cuMemFreeAsync(address, stream) or cuda.cuStreamSynchronize(stream)


def stream_ordered(size, allocate=None):
    global latest
    address = latest = c_uint64()
    result = (allocate or cuda.cuMemAllocAsync)(byref(address), c_size_t(size), stream)
    return kept(result, lambda: free_async(address))


def per_thread(size):
    return stream_ordered(size, cuda.cuMemAllocAsync_ptsz)


def pool(size, kind=PINNED, location=ON_DEVICE, getter=None):
    """The pool keeps what is freed, as PyTorch's does."""
    global latest
    handle, address, where = c_void_p(), c_uint64(), placement(kind, location)
    latest = address
    if getter:
        check(getattr(cuda, getter)(byref(handle), byref(where, 8), kind))
    else:
        check(cuda.cuMemPoolCreate(byref(handle), where))
    check(cuda.cuMemPoolSetAttribute(handle, 4, byref(c_uint64(2**64 - 1))))
    result = cuda.cuMemAllocFromPoolAsync(byref(address), c_size_t(size), handle, stream)
    return kept(result, lambda: free_async(address))


def virtual(size, location=ON_DEVICE):
    """Releases the handle as soon as it is mapped, as llama.cpp does."""
    handle, address, size, zero = c_uint64(), c_uint64(), c_size_t(size), c_uint64()
    if result := cuda.cuMemCreate(byref(handle), size, placement(location=location), zero):
        return result
    check(cuda.cuMemAddressReserve(byref(address), size, zero, zero, zero))
    check(cuda.cuMemMap(address, size, zero, handle, zero) or cuda.cuMemRelease(handle))
    return kept(0, lambda: cuda.cuMemUnmap(address, size))


def graph(size):
    address, captured, executable = c_uint64(), c_void_p(), c_void_p()
    check(cuda.cuStreamBeginCapture_v2(stream, 0))
    check(cuda.cuMemAllocAsync(byref(address), c_size_t(size), stream))
    check(cuda.cuStreamEndCapture(stream, byref(captured)))
    check(cuda.cuGraphInstantiateWithFlags(byref(executable), captured, c_uint64()))
    result = cuda.cuGraphLaunch(executable, stream) or cuda.cuStreamSynchronize(stream)
    return kept(result, lambda: free_async(address) or cuda.cuGraphExecDestroy(executable))


def child_graph(size, depth=2, devices=None):
    """Allocates that much on each device, in a graph that is moved into its parent, and so on."""
    inner, node, executable, addresses = c_void_p(), c_void_p(), c_void_p(), []
    check(cuda.cuGraphCreate(byref(inner), 0))
    for ordinal in devices or [device]:
        wanted = (c_uint64 * 15)(PINNED, ON_DEVICE | ordinal << 32, *[0] * 11, size)
        check(cuda.cuGraphAddMemAllocNode(byref(node), inner, None, c_size_t(), wanted))
        addresses.append(c_uint64(wanted[14]))
    for _ in range(depth):
        moved_child, inner = (c_uint64 * 32)(4, 0, inner.value, 1), c_void_p()
        check(cuda.cuGraphCreate(byref(inner), 0))
        check(cuda.cuGraphAddNode_v2(byref(node), inner, None, None, c_size_t(), moved_child))
    check(cuda.cuGraphInstantiateWithFlags(byref(executable), inner, c_uint64()))
    result = cuda.cuGraphLaunch(executable, stream) or cuda.cuStreamSynchronize(stream)
    return kept(
        result, lambda: any(map(free_async, addresses)) or cuda.cuGraphExecDestroy(executable)
    )


def by_proc_address(size, version):
    found, status, flags = c_void_p(), c_int(), c_uint64()
    if version == 1:
        check(cuda.cuGetProcAddress(b"cuMemAlloc", byref(found), 11080, flags))
    else:  # as the CUDA runtime does it: the look-up function itself is looked up first
        check(cuda.cuGetProcAddress_v2(b"cuGetProcAddress", byref(found), 12000, flags, None))
        look_up = ctypes.CFUNCTYPE(c_int)(found.value)
        check(look_up(b"cuMemAlloc", byref(found), 12000, flags, byref(status)))
    return plain(size, ctypes.CFUNCTYPE(c_int)(found.value))


def real_address(name):
    """Where the driver's file says that a function is. No call of the loader would tell."""
    base, path = (c_void_p * 2).from_address(cuda._handle)
    with open(ctypes.string_at(path), "rb") as file:  # noqa: PTH123
        image = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    table, count = struct.unpack_from("40xQ12xH", image)
    sections = [struct.unpack_from("4xI16xQQI", image, table + 64 * i) for i in range(count)]
    dynamic_symbols = 11
    _, start, size, link = next(each for each in sections if each[0] == dynamic_symbols)
    wanted, names = name.encode() + b"\0", sections[link][1]
    for at, value in struct.iter_unpack("I4xQ8x", image[start : start + size]):
        if image[names + at : names + at + len(wanted)] == wanted:
            return base + value
    raise LookupError(name)


def past_the_guard(size):
    return plain(size, ctypes.CFUNCTYPE(c_int)(real_address("cuMemAlloc_v2")))


def grow_stacks(size):
    """Memory that the driver takes by itself, with no allocation call."""
    threads = attribute(16) * attribute(39)
    return cuda.cuCtxSetLimit(0, c_size_t(1024 + size // threads // 16 * 16))


def fill():
    """Takes all that it can get, and returns how much that was."""
    taken, step = 0, 1 << 36
    while step >= 2 * MIB:
        if plain(step) == 0:
            taken += step
        else:
            step //= 2
    return taken


def in_threads(count, size):
    """Threads allocate until refused. Returns how many allocations succeeded."""

    def allocate():
        check(cuda.cuCtxSetCurrent(context))
        while plain(size) == 0:
            pass

    before = len(releases)
    threads = [threading.Thread(target=allocate) for _ in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return len(releases) - before


def churn(size, pause=0.002):
    """Allocates and frees in the background for good. `churned` counts the results."""

    def loop():
        check(cuda.cuCtxSetCurrent(context))
        address = c_uint64()
        while not threading.Event().wait(pause):
            result = cuda.cuMemAlloc_v2(byref(address), c_size_t(size))
            churned[result] = churned.get(result, 0) + 1
            if result == 0:
                cuda.cuMemFree_v2(address)

    threading.Thread(target=loop, daemon=True).start()


churned = {}


def begin_capture():
    return cuda.cuStreamBeginCapture_v2(stream, 0)


def end_capture():
    return cuda.cuStreamEndCapture(stream, byref(c_void_p()))


def launch():
    """Leaves a simulated kernel running."""
    return cuda.cuLaunchKernel(c_void_p(1), 1, 1, 1, 1, 1, 1, c_uint(0), None, None, None)


def load(path):
    """Adds the functions of another file to these."""
    with open(path) as source:  # noqa: PTH123
        exec(source.read(), globals())


def spawn(*prefix):
    subprocess.Popen([*prefix, sys.executable, "-IS", __file__, sys.argv[1]])


def fork():
    if os.fork() == 0:
        connection.close()
        serve()


def serve():
    global connection
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(sys.argv[1])
    while line := connection.recv(1 << 16):
        try:
            answer = {"value": eval(line, globals())}
        except Exception as error:
            answer = {"error": repr(error)}
        connection.sendall(json.dumps(answer).encode() + b"\n")
    for step in before_exit:
        step()
    os._exit(0)


if __name__ == "__main__":
    serve()
