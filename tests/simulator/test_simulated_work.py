import pytest

MIB = 1 << 20
ON_GPU_0 = [1, 1, *[0] * 9]
OK, NOT_READY, ILLEGAL_ADDRESS = 0, 600, 700
LEGACY, PER_THREAD = 1, 2
BLOCKING, NON_BLOCKING = 0, 1
A_WHILE, FOR_EVER = 100, 1_000_000  # milliseconds


@pytest.fixture
def program(node):
    program = node.program().open_context()
    program.ask = lambda stream: program.call("cuStreamQuery", stream)[0]
    program.threads = lambda: program.evaluate("len(os.listdir('/proc/self/task'))")
    return program


@pytest.fixture
def counter(program):
    address = program.allocate(2)
    program.cuMemsetD32_v2(address, 0, 1)
    program.cuCtxSynchronize()
    return address


@pytest.fixture
def stream(program):
    return program.cuStreamCreate(..., NON_BLOCKING)


def test_queued_work_returns_at_once_and_has_no_effect_yet(program, counter, stream):
    program.add_slowly(counter, 4, 1, FOR_EVER, stream)
    program.cuMemsetD32Async(counter, 5, 1, stream)
    program.cuMemcpyHtoDAsync_v2(counter, b"\7", 1, stream)
    assert (program.ask(stream), program.word(counter)) == (NOT_READY, 0)


def test_a_stream_runs_in_order_and_reads_pageable_memory_at_the_call(program, counter, stream):
    program.add_slowly(counter, 4, 1, A_WHILE, stream)
    program.evaluate(f"write_and_scribble({counter}, bytes([10, 0, 0, 0]), {stream})")
    program.add_slowly(counter, 4, 2, 0, stream)
    program.cuStreamSynchronize(stream)
    assert (program.ask(stream), program.word(counter)) == (OK, 12)


def test_work_ends_while_the_program_makes_no_call(program, counter, stream, eventually):
    pinned = program.cuMemAllocHost_v2(..., 4)
    program.add_slowly(counter, 4, 9, A_WHILE, stream)
    program.cuMemcpyDtoHAsync_v2(pinned, counter, 4, stream)
    eventually(lambda: program.peek(pinned, 1) == [9])


@pytest.mark.parametrize(
    ("busy", "other", "waits"),
    [
        ("legacy", "blocking", True),
        ("legacy", "per-thread", True),
        ("legacy", "non-blocking", False),
        ("blocking", "legacy", True),
        ("per-thread", "legacy", True),
        ("non-blocking", "legacy", False),
        ("blocking", "per-thread", False),
    ],
)
def test_only_the_legacy_stream_orders_other_streams(program, stream, busy, other, waits):
    streams = {"legacy": LEGACY, "per-thread": PER_THREAD, "non-blocking": stream}
    streams["blocking"] = program.cuStreamCreate(..., BLOCKING)
    event = program.cuEventCreate(..., 0)
    program.add_slowly(0, 0, 0, FOR_EVER, streams[busy])
    program.cuEventRecord(event, streams[other])
    assert program.call("cuEventQuery", event) == [NOT_READY if waits else OK]


def test_each_thread_has_its_own_default_stream(program):
    program.add_slowly(0, 0, 0, FOR_EVER, PER_THREAD)
    assert program.call("cuStreamQuery_ptsz", None) == [NOT_READY]
    assert program.call_in_thread(30, program.context, "cuStreamQuery_ptsz", None) == [OK]


def test_an_event_orders_two_streams_and_tells_the_time(program, counter, stream):
    other = program.cuStreamCreate(..., NON_BLOCKING)
    before, after = program.cuEventCreate(..., 0), program.cuEventCreate(..., 0)
    program.cuEventRecord(before, stream)
    program.add_slowly(counter, 4, 1, A_WHILE, stream)
    program.cuEventRecord(after, stream)
    program.add_slowly(0, 0, 0, FOR_EVER, stream)
    program.cuStreamWaitEvent(other, after, 0)
    program.cuMemcpyDtoDAsync_v2(counter + 4, counter, 4, other)
    program.cuStreamSynchronize(other)
    assert program.word(counter + 4) == 1
    assert program.milliseconds_between(before, after) >= A_WHILE


def test_a_thread_that_waits_holds_up_no_other(program, stream):
    program.add_slowly(0, 0, 0, FOR_EVER, stream)
    assert program.call_in_thread(0.15, program.context, "cuCtxSynchronize") is None
    assert program.ask(stream) == NOT_READY


def test_captured_work_runs_at_each_launch_in_the_graphs_own_memory(program, counter, stream):
    side, event = program.cuStreamCreate(..., NON_BLOCKING), program.cuEventCreate(..., 0)
    program.cuStreamBeginCapture_v2(stream, 0)
    scratch = program.cuMemAllocAsync(..., MIB, stream)
    program.cuMemcpyDtoDAsync_v2(scratch, counter, 4, stream)
    program.cuEventRecord(event, stream)
    program.cuStreamWaitEvent(side, event, 0)
    program.add_slowly(scratch, 4, 1, 20, side)
    program.cuEventRecord(event, side)
    program.cuStreamWaitEvent(stream, event, 0)
    program.cuMemcpyDtoDAsync_v2(counter, scratch, 4, stream)
    program.cuMemFreeAsync(scratch, stream)
    executable = program.cuGraphInstantiateWithFlags(
        ..., program.cuStreamEndCapture(stream, ...), 0
    )
    assert (program.ask(side), program.word(counter)) == (OK, 0)
    for _ in range(3):
        program.cuGraphLaunch(executable, stream)
    program.cuStreamSynchronize(stream)
    assert program.word(counter) == 3


def test_a_kernel_that_touches_nothing_mapped_faults_its_context_alone(program, counter, fails):
    program.add_slowly(8, 4, 1, 0)
    for call in [("cuCtxSynchronize",), ("cuStreamQuery", None), ("cuMemAlloc_v2", ..., 1)]:
        assert program.call(*call)[0] == ILLEGAL_ADDRESS
    with fails(ILLEGAL_ADDRESS):
        program.read(counter, 4)
    program.cuCtxCreate_v2(..., 0, 0)
    assert program.word(counter) == 0


@pytest.mark.parametrize("loss", ["cuMemUnmap", "cuMemSetAccess"])
def test_memory_taken_from_under_a_kernel_is_a_fault_even_if_it_returns(program, fails, loss):
    address, handle = program.mapped(2 * MIB, ON_GPU_0)
    program.add_slowly(address, 2 * MIB, 1, FOR_EVER)
    if loss == "cuMemUnmap":
        program.cuMemUnmap(address, 2 * MIB)
        program.cuMemMap(address, 2 * MIB, 0, handle, 0)
    else:
        program.cuMemSetAccess(address, 2 * MIB, [1, 1], 1)
    program.cuMemSetAccess(address, 2 * MIB, [1, 3], 1)
    with fails(ILLEGAL_ADDRESS):
        program.cuCtxSynchronize()


def test_a_free_waits_for_queued_work(program, counter, stream):
    program.add_slowly(counter, 4, 1, A_WHILE, stream)
    program.cuMemFree_v2(counter)
    assert program.ask(stream) == OK


def test_an_async_free_takes_its_turn_in_the_stream(program, stream, fails):
    address = program.cuMemAllocAsync(..., MIB, stream)
    program.add_slowly(address, MIB, 1, A_WHILE, stream)
    program.cuMemFreeAsync(address, stream)
    program.cuStreamSynchronize(stream)
    with fails(1):
        program.read(address, 4)


def test_a_full_queue_holds_up_the_launch(program):
    program.add_slowly(0, 0, 0, FOR_EVER)
    for _ in range(1023):
        program.launch()
    program.send("add_slowly(0, 0, 0, 0)")
    assert program.is_blocked()


def test_a_checkpoint_lock_waits_for_queued_work(node, program, fails):
    program.add_slowly(0, 0, 0, FOR_EVER)
    agent = node.program()
    agent.cuInit(0)
    with fails(NOT_READY):
        agent.cuCheckpointProcessLock(program.pid, [10])
    assert agent.cuCheckpointProcessGetState(program.pid, ...) == 0


def test_there_is_a_thread_only_while_there_is_work(program, eventually):
    program.launch()
    assert program.threads() == 1
    program.add_slowly(0, 0, 0, A_WHILE)
    eventually(lambda: program.threads() == 1)
    program.add_slowly(0, 0, 0, FOR_EVER)
    assert program.threads() == 2
    assert program.fork_a_child() == 3


def test_a_stream_waits_for_a_value_in_pinned_memory(program, counter, stream, eventually):
    pinned = program.cuMemAllocHost_v2(..., 8)
    words = f"(ctypes.c_uint32 * 2).from_address({pinned})"
    write, wait = [2, pinned + 4, 7, 0, 0, 0], [1, pinned, 1, 1, 0, 0]
    program.cuStreamBatchMemOp_v2(stream, 2, [*write, *wait], 0)
    program.add_slowly(counter, 4, 1, 0, stream)
    eventually(lambda: program.evaluate(f"{words}[1]") == 7)
    assert (program.ask(stream), program.word(counter)) == (NOT_READY, 0)
    program.evaluate(f"{words}.__setitem__(0, 1)")
    program.cuStreamSynchronize(stream)
    assert program.word(counter) == 1
