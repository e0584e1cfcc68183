# ruff: noqa: F821
"""Real GPU work for worker.py, which loads this file into its own namespace."""

import time
from array import array as packed

# out[i] = i after `rounds` steps of a linear congruential generator.
PTX = b"""
.version 7.0
.target sm_70
.address_size 64
.visible .entry mix(.param .u64 out, .param .u32 rounds) {
    .reg .pred %more;
    .reg .b32 %i, %x, %n, %block, %size;
    .reg .b64 %base, %offset;
    ld.param.u64 %base, [out];
    ld.param.u32 %n, [rounds];
    mov.u32 %block, %ctaid.x;
    mov.u32 %size, %ntid.x;
    mov.u32 %i, %tid.x;
    mad.lo.u32 %i, %block, %size, %i;
    mov.u32 %x, %i;
STEP:
    mad.lo.u32 %x, %x, 1664525, 1013904223;
    sub.u32 %n, %n, 1;
    setp.ne.u32 %more, %n, 0;
    @%more bra STEP;
    mul.wide.u32 %offset, %i, 4;
    add.u64 %base, %base, %offset;
    st.global.u32 [%base], %x;
    ret;
}
"""
THREADS = 256
BATCH = 100


class Job:
    def __init__(self, blocks, rounds):
        self.blocks, self.rounds, self.size = blocks, c_uint(rounds), blocks * THREADS * 4
        self.out, self.kernel, module = c_uint64(), c_void_p(), c_void_p()
        check(cuda.cuModuleLoadData(byref(module), PTX))
        check(cuda.cuModuleGetFunction(byref(self.kernel), module, b"mix"))
        check(cuda.cuMemAlloc_v2(byref(self.out), c_size_t(self.size)))
        self.arguments = (c_void_p * 2)(*map(ctypes.addressof, (self.out, self.rounds)))
        factor, offset = 1, 0
        for _ in range(rounds):
            factor, offset = factor * 1664525 % 2**32, (offset * 1664525 + 1013904223) % 2**32
        results = ((factor * i + offset) % 2**32 for i in range(blocks * THREADS))
        self.expected = packed("I", results).tobytes()

    def launch_batch(self):
        shape = (self.blocks, 1, 1, THREADS, 1, 1, 0)
        for _ in range(BATCH):
            if result := cuda.cuLaunchKernel(self.kernel, *shape, stream, self.arguments, None):
                return result
        return 0

    def as_graph(self):
        captured, executable = c_void_p(), c_void_p()
        check(cuda.cuStreamBeginCapture_v2(stream, 0) or self.launch_batch())
        check(cuda.cuStreamEndCapture(stream, byref(captured)))
        check(cuda.cuGraphInstantiateWithFlags(byref(executable), captured, c_uint64()))
        return lambda: cuda.cuGraphLaunch(executable, stream)

    def verdict(self):
        found, size = ctypes.create_string_buffer(self.size), c_size_t(self.size)
        result = (
            cuda.cuMemsetD8Async(self.out, 0, size, stream)
            or self.launch_batch()
            or cuda.cuStreamSynchronize(stream)
            or cuda.cuMemcpyDtoH_v2(found, self.out, size)
        )
        return f"error {result}" if result else "right" if found.raw == self.expected else "wrong"


verdicts = {}


def keep_computing():
    """Keeps the GPU busy in the background, and counts in `verdicts` how each batch came out."""
    job, stop = Job(64, 50_000), threading.Event()

    def loop():
        check(cuda.cuCtxSetCurrent(context))
        verdict = "right"
        while not stop.is_set() and verdict == "right":
            verdict = job.verdict()
            verdicts[verdict] = verdicts.get(verdict, 0) + 1

    thread = threading.Thread(target=loop)
    thread.start()
    before_exit.extend([stop.set, thread.join])  # an MPS client must not leave in mid-kernel


def access_illegally():
    job = Job(1, 1)
    job.out.value = 8
    return job.launch_batch() or cuda.cuStreamSynchronize(stream)


def prepare(blocks, rounds):
    global batches
    job = Job(blocks, rounds)
    assert job.verdict() == "right"
    batches = {"eager": job.launch_batch, "graph": job.as_graph()}


def kernels_a_second(how, start, end):
    """Between two times of the monotonic clock. It is busy before and after them too."""
    finished = []
    while not finished or finished[-1] < end:
        check(batches[how]() or cuda.cuStreamSynchronize(stream))
        finished.append(time.monotonic())
    inside = [at for at in finished if start <= at <= end]
    return (len(inside) - 1) * BATCH / (inside[-1] - inside[0])


def seconds_to_copy_out(size):
    """From the latest allocation to pinned memory: the fastest of three."""
    pinned, times = c_void_p(), []
    check(cuda.cuMemAllocHost_v2(byref(pinned), c_size_t(size)))
    for _ in range(3):
        began = time.monotonic()
        check(cuda.cuMemcpyDtoH_v2(pinned, latest, c_size_t(size)))
        times.append(time.monotonic() - began)
    return min(times)
