# ruff: noqa: F821
"""GPU work of a known length, for worker.py to load after tests/gpu/programs/kernels.py."""

import random
import statistics
from bisect import bisect
from collections import deque

IS_SIMULATED = hasattr(cuda, "simulatedBytesOnHost")
finished = []  # when each batch did
stopping = threading.Event()
loops = []


def kernel_of(milliseconds):
    """Returns what launches it on a stream, and the seconds that it takes alone."""
    if IS_SIMULATED:
        module, function = c_void_p(), c_void_p()
        check(cuda.cuModuleLoadData(byref(module), b"any"))
        check(cuda.cuModuleGetFunction(byref(function), module, b"add_slowly"))
        values = c_uint64(), c_uint64(), c_uint(), c_uint(milliseconds)
        return launcher(function, 1, values), milliseconds / 1000 + 0.0001
    # add_slowly goes by the clock, and would seem to get on while another process has the GPU.
    job, rounds = Job(attribute(16) * 8, 1), c_uint(20_000)
    launch = launcher(job.kernel, job.blocks, (job.out, rounds))
    for _ in range(2):
        rounds.value = round(rounds.value * milliseconds / 1000 / seconds_of(launch, 1))
    return launch, seconds_of(launch, max(1, int(10 / milliseconds)))


def launcher(function, blocks, values):
    arguments = (c_void_p * len(values))(*map(ctypes.addressof, values))
    shape = blocks, 1, 1, THREADS, 1, 1, 0
    return lambda on, _=values: cuda.cuLaunchKernel(function, *shape, on, arguments, None)


def seconds_of(launch, count, on=stream):
    """The fastest of several, as it may be held, or others may be at work."""
    times = []
    for _ in range(10):
        began = time.monotonic()
        check(any(launch(on) for _ in range(count)) or cuda.cuStreamSynchronize(on))
        times.append((time.monotonic() - began) / count)
    return min(times)


def prepare_batch(milliseconds, count, how="eager"):
    """A batch is that many kernels: launched one by one, on the default stream, or as a graph."""
    global batch, batch_seconds, batch_stream
    launch, seconds = kernel_of(milliseconds)
    batch_seconds, batch_stream = seconds * count, None if how == "default stream" else stream

    def one_by_one():
        return any(launch(batch_stream) for _ in range(count))

    batch = one_by_one
    if how == "graph":
        captured, executable = c_void_p(), c_void_p()
        check(cuda.cuStreamBeginCapture_v2(stream, 0) or one_by_one())
        check(cuda.cuStreamEndCapture(stream, byref(captured)))
        check(cuda.cuGraphInstantiateWithFlags(byref(executable), captured, c_uint64()))
        check(cuda.cuGraphDestroy(captured))
        batch = lambda: cuda.cuGraphLaunch(executable, stream)  # noqa: E731


def keep_busy(depth=3):
    """Keeps that many batches queued, in the background."""

    def loop():
        check(cuda.cuCtxSetCurrent(context))
        queued = deque()
        while not stopping.is_set():
            event = queued.popleft() if len(queued) == depth else c_void_p()
            if event:
                check(cuda.cuEventSynchronize(event))
                finished.append(time.monotonic())
            else:
                check(cuda.cuEventCreate(byref(event), 2))
            check(batch() or cuda.cuEventRecord(event, batch_stream))
            queued.append(event)
        check(cuda.cuCtxSynchronize())

    stopping.clear()
    loops.append(threading.Thread(target=loop))
    loops[-1].start()
    before_exit.append(rest)  # an MPS client must not leave in mid-kernel


def rest():
    stopping.set()
    while loops:
        loops.pop().join()


def percent_between(start, end):
    """Of the GPU's time, going by the work that it finished."""
    return 100 * (bisect(finished, end) - bisect(finished, start)) * batch_seconds / (end - start)


def serve_requests(count, busy=0.25):
    """Answers requests that come at random. Returns quantiles of its latency, over a batch's."""
    latencies, pauses, start = [], random.Random(1), time.monotonic()
    for _ in range(count):
        time.sleep(pauses.expovariate(1) * batch_seconds * (1 - busy) / busy)
        began = time.monotonic()
        check(batch() or cuda.cuStreamSynchronize(batch_stream))
        latencies.append((time.monotonic() - began) / batch_seconds)
    quantiles = statistics.quantiles(latencies, n=100, method="inclusive")
    return {"p50": quantiles[49], "p99": quantiles[98], "span": (start, time.monotonic())}
