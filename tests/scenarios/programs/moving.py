# ruff: noqa: F821
"""More ways to make and share memory, for worker.py to load after contents.py."""

POSIX_DESCRIPTOR, READ_AND_WRITE = 1, 3
NOTHING = c_uint64()
handles = []


def map_at(address, size, handle):
    check(cuda.cuMemMap(c_uint64(address), c_size_t(size), NOTHING, handle, NOTHING))
    access = (c_int * 3)(ON_DEVICE, device, READ_AND_WRITE)
    check(cuda.cuMemSetAccess(c_uint64(address), c_size_t(size), access, c_size_t(1)))


def reserve(size):
    address = c_uint64()
    check(cuda.cuMemAddressReserve(byref(address), c_size_t(size), NOTHING, NOTHING, NOTHING))
    return address


def mapped(size, piece=None):
    """With one handle, as JAX does."""
    global latest
    address, wanted = reserve(size), placement()
    latest, wanted[1] = address, POSIX_DESCRIPTOR
    for at in range(0, size, piece or size):
        handle, part = c_uint64(), min(piece or size, size - at)
        check(cuda.cuMemCreate(byref(handle), c_size_t(part), wanted, NOTHING))
        map_at(address.value + at, part, handle)
        handles.append(handle)
    return 0


def mapped_in_pieces(size):
    """As PyTorch's expandable segments are."""
    return mapped(size, 20 * MIB)


def capture_adding():
    """`replay` then adds one."""
    global replay, added
    captured, executable = c_void_p(), c_void_p()
    check(begin_capture())
    add_one(0)
    added -= 1
    check(cuda.cuStreamEndCapture(stream, byref(captured)))
    check(cuda.cuGraphInstantiateWithFlags(byref(executable), captured, NOTHING))

    def replay():
        global added
        check(cuda.cuGraphLaunch(executable, stream))
        added += 1


def described(offset):
    """What libraries ask about a pointer, with addresses counted from the allocation's start."""
    names = {"type": 2, "buffer": 7, "device": 9, "ipc": 10, "start": 11, "size": 12}
    answers, address = {}, c_uint64(start + offset)
    for name, attribute in names.items():
        check(cuda.cuPointerGetAttribute(byref(value := c_uint64()), attribute, address))
        answers[name] = value.value - start * (name == "start")
    check(cuda.cuMemGetAddressRange_v2(byref(base := c_uint64()), byref(n := c_size_t()), address))
    return answers | {"range": [base.value - start, n.value]}


class IpcHandle(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_uint8 * 64),)


def ipc_handle(address):
    check(cuda.cuIpcGetMemHandle(byref(handle := IpcHandle()), c_uint64(address)))
    return bytes(handle).hex()


def open_ipc(text):
    global latest
    latest, handle = c_uint64(), IpcHandle.from_buffer_copy(bytes.fromhex(text))
    return cuda.cuIpcOpenMemHandle_v2(byref(latest), handle, 1)


def offer_handle(path):
    """To the one process that calls there."""
    check(cuda.cuMemExportToShareableHandle(byref(fd := c_int()), handles[0], 1, NOTHING))
    listener = socket.create_server(path, family=socket.AF_UNIX)
    send = lambda: socket.send_fds(listener.accept()[0], [b"."], [fd.value])  # noqa: E731
    threading.Thread(target=send, daemon=True).start()


def accept_handle(path, size):
    global latest
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(path)
        [fd] = socket.recv_fds(line, 1, 1)[1]
    check(cuda.cuMemImportFromShareableHandle(byref(handle := c_uint64()), c_void_p(fd), 1))
    map_at((latest := reserve(size)).value, size, handle)


def fill_with(address, size, word):
    check(cuda.cuMemsetD32_v2(c_uint64(address), word, c_size_t(size // 4)))
    check(cuda.cuCtxSynchronize())


def launch_on(address, size, milliseconds=0, on=None):
    values = c_uint64(address), c_uint64(size), c_uint(1), c_uint(milliseconds)
    arguments = (c_void_p * 4)(*map(ctypes.addressof, values))
    return cuda.cuLaunchKernel(add_slowly, 1, 1, 1, 1024, 1, 1, 0, on or stream, arguments, None)


hot = []  # ranges, as address and size


def keep_working(as_graph=False):
    """On the ranges that are in `hot` at each moment, or that were when the graph was made."""

    def launch_all():
        for address, size in list(hot):
            check(launch_on(address, size))

    work, captured, executable = launch_all, c_void_p(), c_void_p()
    if as_graph:
        check(begin_capture() or launch_all() or cuda.cuStreamEndCapture(stream, byref(captured)))
        check(cuda.cuGraphInstantiateWithFlags(byref(executable), captured, NOTHING))
        work = lambda: check(cuda.cuGraphLaunch(executable, stream))  # noqa: E731

    def loop():
        check(cuda.cuCtxSetCurrent(context))
        while not threading.Event().wait(0.01):
            check(work() or cuda.cuStreamSynchronize(stream))

    threading.Thread(target=loop, daemon=True).start()


def on_host(address, size):
    """Only the simulated driver can say."""
    cuda.simulatedBytesOnHost.restype = c_size_t
    return cuda.simulatedBytesOnHost(c_uint64(address), c_size_t(size))
