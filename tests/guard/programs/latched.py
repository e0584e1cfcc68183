"""Functions for worker.py to load after contents.py: work whose result is known, in turns."""

# ruff: noqa: F821


def instantiate_adding(kernels):
    """A graph that adds one that many times."""
    global captured, executable, each_time, added
    captured, executable, each_time = c_void_p(), c_void_p(), kernels
    check(begin_capture())
    for _ in range(kernels):
        add_one(0)
    added -= kernels
    check(cuda.cuStreamEndCapture(stream, byref(captured)))
    check(cuda.cuGraphInstantiateWithFlags(byref(executable), captured, c_uint64()))


def replay(times):
    global added
    for _ in range(times):
        check(cuda.cuGraphLaunch(executable, stream))
        added += each_time


def have_first_kernel_add(amount):
    global each_time
    node, parameters = c_void_p(), (c_uint64 * 9)()
    check(cuda.cuGraphGetNodes(captured, byref(node), byref(c_size_t(1))))
    check(cuda.cuGraphKernelNodeGetParams_v2(node, parameters))
    values = c_uint64(start), c_uint64(length), c_uint(amount), c_uint(0)
    arguments = (c_void_p * 4)(*map(ctypes.addressof, values))
    parameters[5] = ctypes.addressof(arguments)
    check(cuda.cuGraphExecKernelNodeSetParams_v2(executable, node, parameters))
    each_time += amount - 1


def threads():
    return len(os.listdir("/proc/self/task"))
