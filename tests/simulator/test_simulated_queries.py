"""What the driver says about its streams, contexts, handles, pools and kernels."""

import pytest

MIB = 1 << 20
ON_GPU_0, ON_HOST = [1, 1, *[0] * 9], [1, 3, *[0] * 9]
LEGACY, PER_THREAD = 1, 2
FOR_EVER = 1_000_000


@pytest.fixture
def program(node):
    return node.program().open_context()


@pytest.fixture
def counter(program):
    address = program.allocate(2)
    program.cuMemsetD32_v2(address, 0, 1)
    return address


def test_no_two_streams_ever_have_the_same_id(program):
    ids = [program.cuStreamGetId(stream, ...) for stream in (LEGACY, PER_THREAD)]
    assert ids == [program.cuStreamGetId(None, ...), program.cuStreamGetId_ptsz(None, ...)]
    for _ in range(2):
        stream = program.cuStreamCreate(..., 0)
        ids.append(program.cuStreamGetId(stream, ...))
        program.cuStreamDestroy_v2(stream)
        ids.append(program.call_in_thread(30, program.context, "cuStreamGetId", PER_THREAD, ...)[1])
        program.cuDevicePrimaryCtxReset_v2(0)
        program.open_context()
        ids += [program.cuStreamGetId(stream, ...) for stream in (LEGACY, PER_THREAD)]
    assert len(set(ids)) == len(ids)


def test_each_context_has_its_own_flags(program, fails):
    program.cuCtxSetFlags(0x84)
    program.cuCtxCreate_v2(..., 2, 0)
    assert program.cuCtxGetFlags(...) == 2
    program.cuCtxPopCurrent_v2(None)
    for bad in 3, 0x100:
        with fails(1):
            program.cuCtxSetFlags(bad)
    assert program.cuCtxGetFlags(...) == 0x84


def test_the_flag_for_synchronous_memory_operations_makes_a_memset_wait(program, counter):
    program.add_slowly(0, 0, 0, FOR_EVER)
    program.cuMemsetD8_v2(counter, 0, 1)
    program.cuCtxSetFlags(0x80)
    program.send(f"call('cuMemsetD8_v2', {counter}, 0, 1)")
    assert program.is_blocked()


def test_a_handle_remembers_its_properties(program):
    properties = [1 | 1 << 32, 1 | 1 << 32, 0, 1 << 8]
    handle = program.cuMemCreate(..., 2 * MIB, properties, 0)
    assert program.structure("cuMemGetAllocationPropertiesFromHandle", 4, ..., handle) == properties
    assert [program.cuDeviceGetAttribute(..., attribute, 0) for attribute in (103, 110)] == [1, 1]


def test_a_chosen_pool_keeps_its_threshold_and_high_water_marks(program):
    threshold, reserved_high, used_high = 4, 6, 8
    pool = program.cuMemPoolCreate(..., ON_GPU_0)
    program.cuDeviceSetMemPool(0, pool)
    program.cuMemPoolSetAttribute(pool, threshold, [32 * MIB])
    program.cuMemFreeAsync(program.cuMemAllocAsync(..., 40 * MIB, None), None)
    program.cuCtxSynchronize()
    assert program.cuMemPoolGetAttribute(pool, threshold, ...) == 32 * MIB
    for mark, before, after in (reserved_high, 64, 32), (used_high, 40, 0):
        assert program.cuMemPoolGetAttribute(pool, mark, ...) == before * MIB
        program.cuMemPoolSetAttribute(pool, mark, [0])
        assert program.cuMemPoolGetAttribute(pool, mark, ...) == after * MIB


def test_only_mapped_handles_on_the_host_count_as_bytes_on_the_host(program):
    start = program.cuMemAddressReserve(..., 10 * MIB, 0, 0, 0)
    for at, place in (0, ON_HOST), (2, ON_GPU_0), (6, ON_HOST):
        handle = program.cuMemCreate(..., 2 * MIB, place, 0)
        program.cuMemMap(start + at * MIB, 2 * MIB, 0, handle, 0)
    program.cuMemAllocManaged(..., MIB, 1)
    assert program.bytes_on_host(0, 2**64 - 1) == 4 * MIB
    assert program.bytes_on_host(start + MIB, 5 * MIB + 3) == MIB + 3
    program.cuMemUnmap(start, 2 * MIB)
    assert program.bytes_on_host(start, 10 * MIB) == 2 * MIB


def test_only_add_slowly_has_known_parameters(program):
    kernel = program.kernel()
    found = [program.cuFuncGetParamInfo(kernel, index, ..., ...) for index in range(4)]
    assert found == [[0, 8], [8, 8], [16, 4], [20, 4]]
    assert program.call("cuFuncGetParamInfo", kernel, 4, ..., ...)[0] == 1
    assert program.call("cuFuncGetParamInfo", 1, 0, ..., ...)[0] == 400
    assert program.call("cuKernelGetParamInfo", kernel, 0, ..., ...)[0] == 400


@pytest.mark.parametrize("suffix", ["", "_ptsz"])
def test_arguments_may_come_in_one_buffer(program, counter, fails, suffix):
    def extra(size):
        return [1, program.place([counter, 4, 5]), 2, program.place([size]), 0]

    launch_ex, kernel = getattr(program, f"cuLaunchKernelEx{suffix}"), program.kernel()
    getattr(program, f"cuLaunchKernel{suffix}")(kernel, *[1] * 6, 0, None, None, extra(24))
    launch_ex([0] * 7, kernel, None, extra(24))
    for arguments, buffer in (None, extra(20)), (None, None), ([counter] * 4, extra(24)):
        with fails(1):
            launch_ex([0] * 7, kernel, arguments, buffer)
    assert program.word(counter) == 10


def captured(program, work):
    """The graph and its nodes."""
    stream = program.cuStreamCreate(..., 0)
    program.cuStreamBeginCapture_v2(stream, 0)
    work(stream)
    graph = program.cuStreamEndCapture(stream, ...)
    count = program.cuGraphGetNodes(graph, None, ...)
    return graph, program.structure("cuGraphGetNodes", count, graph, ..., [count])


def test_captured_nodes_give_their_parameters_back(program, counter, fails):
    pinned = program.cuMemAllocHost_v2(..., 8)

    def work(stream):
        program.add_slowly(counter, 7, 2, 3, stream)
        program.cuMemcpyDtoHAsync_v2(pinned, counter, 8, stream)
        program.cuMemsetD16Async(counter, 0x1234, 5, stream)

    kernel, copy, memset = nodes = captured(program, work)[1]
    assert [program.cuGraphNodeGetType(node, ...) for node in nodes] == [0, 1, 2]
    found = program.structure("cuGraphKernelNodeGetParams_v2", 9, kernel, ...)
    assert found[:4] == [program.kernel(), *[1 | 1 << 32] * 3]
    arguments = [program.peek(pointer, 4) for pointer in program.words_at(found[5], 4)]
    assert [int.from_bytes(value, "little") for value in arguments] == [counter % 2**32, 7, 2, 3]
    found = program.structure("cuGraphMemcpyNodeGetParams", 25, copy, ...)
    assert (found[4] % 2**32, found[6], found[15] % 2**32, found[16]) == (2, counter, 1, pinned)
    assert found[22:] == [8, 1, 1]
    found = program.structure("cuGraphMemsetNodeGetParams", 5, memset, ...)
    assert found == [counter, 0, 0x1234 | 2 << 32, 5, 1]
    with fails(1):
        program.cuGraphMemsetNodeGetParams(copy, [0] * 5)


def test_new_kernel_parameters_change_one_executable_alone(program, counter, fails):
    def work(stream):
        program.add_slowly(counter, 4, 1, 0, stream)

    (graph, [node]), (_, [stranger]) = captured(program, work), captured(program, work)
    changed, other = (program.cuGraphInstantiateWithFlags(..., graph, 0) for _ in range(2))
    arguments = program.place([program.place([value]) for value in (counter, 4, 100, 0)])
    parameters = [program.kernel(), 0, 0, 0, 0, arguments, 0, 0, 0]
    program.cuGraphExecKernelNodeSetParams_v2(changed, node, parameters)
    with fails(1):
        program.cuGraphExecKernelNodeSetParams_v2(other, stranger, parameters)
    program.cuGraphLaunch(changed, None)
    program.cuGraphLaunch(other, None)
    assert program.word(counter) == 101


@pytest.mark.parametrize(
    ("name", "version", "per_thread", "symbol"),
    [
        ("cuStreamGetId", 12000, True, "cuStreamGetId_ptsz"),
        ("cuStreamGetId", 11080, False, None),
        ("cuGraphKernelNodeGetParams", 12000, False, "cuGraphKernelNodeGetParams_v2"),
        ("cuGraphExecKernelNodeSetParams", 13000, True, "cuGraphExecKernelNodeSetParams_v2"),
        ("simulatedBytesOnHost", 13000, False, None),
    ],
)
def test_a_lookup_gives_the_form_for_that_version(program, name, version, per_thread, symbol):
    found = program.cuGetProcAddress_v2(name.encode(), ..., version, 2 * per_thread, None)
    assert found == (program.address_of(symbol) if symbol else 0)
