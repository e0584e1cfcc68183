"""A CUDA and NVML program that evaluates one expression a line. Its argument is the driver."""

import contextlib
import ctypes
import functools
import json
import mmap
import os
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pynvml

from sublet_simulator import ADD_SLOWLY

cuda = ctypes.CDLL(f"{sys.argv[1]}/libcuda.so.1")
ctypes.CDLL(f"{sys.argv[1]}/libnvidia-ml.so.1")
placed = []


def call(name, *arguments):
    """Returns the result and the outputs. `...` is an output, and a list a structure of words."""
    converted, outputs = [], []
    for argument in arguments:
        if argument is ... or isinstance(argument, list):
            words = [0] if argument is ... else argument
            array = (ctypes.c_uint64 * len(words))(*words)
            converted.append(array)
            outputs += [array] if argument is ... else []
        else:
            converted.append(ctypes.c_uint64(argument) if isinstance(argument, int) else argument)
    return getattr(cuda, name)(*converted), *(array[0] for array in outputs)


def call_in_thread(seconds, context, name, *arguments):
    """None if the call has not returned within that time."""
    answers = []

    def run():
        call("cuCtxSetCurrent", context)
        answers.append(call(name, *arguments))

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(seconds)
    return answers[0] if answers else None


@functools.cache
def kernel():
    module = call("cuModuleLoadData", ..., ADD_SLOWLY.read_bytes())[1]
    return call("cuModuleGetFunction", ..., module, b"add_slowly")[1]


def add_slowly(address, size, amount, milliseconds, stream=None):
    values = [ctypes.c_uint64(value) for value in (address, size, amount, milliseconds)]
    arguments = list(map(ctypes.addressof, values))
    assert call("cuLaunchKernel", kernel(), 1, 1, 1, 1, 1, 1, 0, stream, arguments, None) == (0,)


def place(words):
    """The address of a structure of words, which stays for as long as the program."""
    placed.append((ctypes.c_uint64 * len(words))(*words))
    return ctypes.addressof(placed[-1])


def words_at(address, count):
    return list((ctypes.c_uint64 * count).from_address(address))


def bytes_on_host(address, size):
    cuda.simulatedBytesOnHost.restype = ctypes.c_size_t
    return call("simulatedBytesOnHost", address, size)[0]


def send_descriptor(channel, descriptor):
    socket.send_fds(socket.socket(fileno=os.dup(channel)), [b"x"], [descriptor])
    os.close(descriptor)


def import_from(channel):
    (descriptor,) = socket.recv_fds(socket.socket(fileno=os.dup(channel)), 1, 1)[1]
    answer = call("cuMemImportFromShareableHandle", ..., descriptor, 1)
    os.close(descriptor)
    return answer


class IpcHandle(ctypes.Structure):
    _fields_ = [("words", ctypes.c_uint64 * 8)]


def open_ipc(words, flags=1, name="cuIpcOpenMemHandle_v2"):
    return call(name, ..., IpcHandle(tuple(words)), flags)


def must(name, *arguments):
    result, *outputs = call(name, *arguments)
    assert result == 0, (name, result)
    return outputs[0] if outputs else None


def map_fresh(address, size):
    handle = must("cuMemCreate", ..., size, [1, 1, 0, 0], 0)
    must("cuMemMap", address, size, 0, handle, 0)
    must("cuMemSetAccess", address, size, [1, 3], 1)
    must("cuMemRelease", handle)


def cycle_mappings(start, count, size):
    """Maps, copies to and unmaps each of so many. Returns the processor time that it took."""
    began, addresses = time.process_time(), range(start, start + count * size, size)
    for address in addresses:
        map_fresh(address, size)
    for address in addresses:
        must("cuMemcpyDtoDAsync_v2", address + 8, start, 8, 2)
    must("cuStreamSynchronize", 2)
    for address in addresses:
        must("cuMemUnmap", address, size)
    return time.process_time() - began


def shared_room(size):
    placed.append(mmap.mmap(-1, size))
    return ctypes.addressof(ctypes.c_char.from_buffer(placed[-1]))


def move_out_and_back(context, start, count, size):
    """Each piece goes to shared memory in a thread of its own, and returns to a new handle."""

    def move(address):
        must("cuCtxSetCurrent", context)
        room = shared_room(size)
        must("cuMemHostRegister_v2", room, size, 0)
        must("cuMemcpyDtoHAsync_v2", room, address, size, 2)
        must("cuStreamSynchronize", 2)
        must("cuMemUnmap", address, size)
        map_fresh(address, size)
        must("cuMemcpyHtoDAsync_v2", address, room, size, 2)
        must("cuMemHostUnregister", room)

    with ThreadPoolExecutor(count) as threads:
        list(threads.map(move, range(start, start + count * size, size)))


def private_mib():
    return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) >> 10


def copy_out(address, size):
    found = ctypes.create_string_buffer(size)
    return *call("cuMemcpyDtoH_v2", found, address, size), found.raw.hex()


def peek(address, size):
    """As the CPU, with no call to the driver."""
    return list(ctypes.string_at(address, size))


def write_and_scribble(address, data, stream):
    source = ctypes.create_string_buffer(data)
    assert call("cuMemcpyHtoDAsync_v2", address, source, len(data), stream) == (0,)
    ctypes.memset(source, 0xFF, len(data))


def milliseconds_between(first, second):
    elapsed = ctypes.c_float()
    assert call("cuEventElapsedTime", ctypes.byref(elapsed), first, second) == (0,)
    return elapsed.value


def address_of(name):
    return ctypes.cast(getattr(cuda, name), ctypes.c_void_p).value


def gpu(index):
    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetHandleByIndex(index)


def memory(index):
    info = pynvml.nvmlDeviceGetMemoryInfo(gpu(index), pynvml.nvmlMemory_v2)
    return {field: getattr(info, field) for field in ("total", "reserved", "free", "used")}


def processes(index, kind):
    rows = getattr(pynvml, f"nvmlDeviceGet{kind}RunningProcesses")(gpu(index))
    return [(row.pid, row.usedGpuMemory) for row in rows]


def busy_pids(index):
    return [sample.pid for sample in pynvml.nvmlDeviceGetProcessUtilization(gpu(index), 0)]


def set_limits(cgroup, soft, hard):
    limits = pynvml.c_nvmlSetMemoryLimits_v1_t(cgroup.encode(), soft, hard)
    pynvml.nvmlDeviceSetMemoryLimits_v1(gpu(0), limits)


def get_limits(cgroup):
    limits = pynvml.c_nvmlGetMemoryLimits_v1_t(cgroup.encode())
    pynvml.nvmlDeviceGetMemoryLimits_v1(gpu(0), limits)
    return limits.softLimit, limits.hardLimit, limits.currentUsed


def fork_a_child():
    """The child lives until the test ends. Returns the result of a CUDA call in it."""
    reader, writer = os.pipe()
    if os.fork() == 0:
        with contextlib.suppress(Exception):
            os.write(writer, bytes([call("cuMemAlloc_v2", ..., 1)[0]]))
            os.read(0, 1)
        os._exit(0)
    return os.read(reader, 1)[0]


def grab_in_threads(context, size):
    """Four threads allocate until the GPU is full. Returns how many allocations succeeded."""
    granted = []

    def grab():
        call("cuCtxSetCurrent", context)
        while call("cuMemAlloc_v2", ..., size)[0] == 0:
            granted.append(size)

    threads = [threading.Thread(target=grab) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return len(granted)


for line in sys.stdin:
    try:
        answer = {"value": eval(line, globals() | {"Ellipsis": ...})}
    except pynvml.NVMLError as error:
        answer = {"error": error.value}
    print(json.dumps(answer), flush=True)
