import pytest

MIB = 1 << 20
CAPACITY = 16384 - 81
ON_GPU_0 = [1, 1, *[0] * 9]
ON_HOST = [1, 2, *[0] * 9]
PINNED, MANAGED = 1, 2
SECOND_DOMAIN_OF_GPU_1 = 6 | 1 << 32 | 1 << 40
FLOAT4 = 0x20 | 4 << 32


@pytest.fixture
def program(node):
    program = node.program().open_context()
    program.held = lambda: program.mib_by_pid()[program.pid] - 102
    return program


def test_a_context_needs_room_and_can_be_retried(node, program, fails):
    program.allocate((CAPACITY - 102) // 2 * 2)
    newcomer = node.program()
    with fails(2):
        newcomer.open_context()
    assert newcomer.mib_by_pid().keys() == {program.pid}
    program.kill()
    newcomer.open_context()
    assert newcomer.cuMemGetInfo_v2(..., ...) == [(CAPACITY - 102) * MIB, CAPACITY * MIB]
    assert newcomer.memory(0)["reserved"] == 81 * MIB


def test_sizes_round_to_pages_and_a_reset_frees_them(program, fails):
    small = [program.cuMemAlloc_v2(..., 4096) for _ in range(3)]
    assert program.held() == 2
    program.allocate(3)
    program.cuMemAllocManaged(..., 1 << 30, 1)
    assert program.cuMemAllocPitch_v2(..., ..., 1000, 4096, 4)[1] == 1024
    program.cuArrayCreate_v2(..., [1024, 1024, FLOAT4])
    program.cuMipmappedArrayCreate(..., [1024, 1024, 0, FLOAT4, 0], 2)
    assert program.held() == 2 + 4 + 4 + 16 + 20
    with fails(2):
        program.cuMemAlloc_v2(..., 2**64 - 1)
    program.cuDevicePrimaryCtxReset_v2(0)
    assert program.mib_by_pid() == {}
    with fails(1):
        program.cuMemFree_v2(small[0])


def test_a_larger_stack_takes_memory(program):
    program.cuCtxSetLimit(0, 2048)
    assert program.held() == 26 * 2


def test_a_pool_keeps_freed_memory_until_a_synchronize_or_trim(program):
    pool = program.cuDeviceGetDefaultMemPool(..., 0)
    program.cuMemPoolSetAttribute(pool, 4, [32 * MIB])
    program.cuMemFreeAsync(program.cuMemAllocAsync(..., 70 * MIB, None), None)
    assert program.held() == 96
    program.cuStreamSynchronize(None)
    assert program.held() == 32
    program.cuMemPoolTrimTo(pool, 0)
    assert program.held() == 0


def test_a_destroyed_pool_lasts_until_its_last_free(program):
    pool = program.cuMemPoolCreate(..., ON_GPU_0)
    address = program.cuMemAllocFromPoolAsync(..., MIB, pool, None)
    program.cuMemPoolDestroy(pool)
    assert program.held() == 32
    program.cuMemFree_v2(address)
    assert program.held() == 0


def test_a_locality_domain_is_a_part_of_its_device(program, fails):
    properties = [PINNED, SECOND_DOMAIN_OF_GPU_1, *[0] * 9]
    program.cuMemCreate(..., 4 * MIB, properties, 0)
    default = program.cuMemGetDefaultMemPool(..., [SECOND_DOMAIN_OF_GPU_1], PINNED)
    assert default != program.cuDeviceGetDefaultMemPool(..., 1)
    for pool in default, program.cuMemPoolCreate(..., properties):
        program.cuMemAllocFromPoolAsync(..., MIB, pool, None)
    assert (program.held(), program.mib_by_pid(1)) == (0, {program.pid: 4 + 32 + 32})
    with fails(1):
        program.cuMemGetDefaultMemPool(..., [SECOND_DOMAIN_OF_GPU_1], MANAGED)


@pytest.mark.parametrize("location", [0, 1], ids=["nowhere", "device"])
def test_a_pool_of_managed_memory_takes_nothing_from_the_card(program, location):
    default = program.cuMemGetDefaultMemPool(..., [location], MANAGED)
    assert program.cuMemGetMemPool(..., [location], MANAGED) == default
    pool = program.cuMemPoolCreate(..., [MANAGED, location, *[0] * 9])
    program.cuMemSetMemPool([location], MANAGED, pool)
    assert program.cuMemGetMemPool(..., [location], MANAGED) == pool
    program.cuMemAllocFromPoolAsync(..., 1 << 40, pool, None)
    assert (program.cuMemPoolGetAttribute(pool, 5, ...), program.held()) == (1 << 40, 0)
    program.cuMemPoolDestroy(pool)
    assert program.cuMemGetMemPool(..., [location], MANAGED) == default


def test_only_a_moved_child_graph_may_allocate(program, fails):
    parent, child = program.cuGraphCreate(..., 0), program.cuGraphCreate(..., 0)
    program.cuGraphAddMemAllocNode(..., child, None, 0, [*ON_GPU_0, 0, 0, 64 * MIB, 0])
    with fails(801):
        program.cuGraphAddChildGraphNode(..., parent, None, 0, child)
    node = program.cuGraphAddNode_v2(..., parent, None, None, 0, [4, 0, child, 1, *[0] * 28])
    assert program.cuGraphChildGraphNodeGetGraph(node, ...) == child
    with fails(1):
        program.cuGraphDestroy(child)
    program.cuGraphLaunch(program.cuGraphInstantiateWithFlags(..., parent, 0), None)
    assert program.held() == 64


def test_virtual_memory_lives_until_released_and_unmapped(program):
    start = program.cuMemAddressReserve(..., 12 * MIB, 0, 0, 0)
    for index, place in enumerate([ON_GPU_0, ON_GPU_0, ON_HOST]):
        handle = program.cuMemCreate(..., 4 * MIB, place, 0)
        program.cuMemMap(start + index * 4 * MIB, 4 * MIB, 0, handle, 0)
        program.cuMemRelease(handle)
    assert program.held() == 8
    retained = program.cuMemRetainAllocationHandle(..., start + 5)
    program.cuMemUnmap(start, 12 * MIB)
    assert program.held() == 4
    program.cuMemRelease(retained)
    assert program.held() == 0


def test_a_graph_takes_its_peak_at_launch_and_keeps_it_until_a_trim(program, fails):
    stream = program.cuStreamCreate(..., 0)
    program.cuStreamBeginCapture_v2(stream, 0)
    for _ in range(2):
        program.cuMemFreeAsync(program.cuMemAllocAsync(..., 64 * MIB, stream), stream)
    with fails(900):
        program.allocate(2)
    graph = program.cuStreamEndCapture(stream, ...)
    assert program.cuGraphGetNodes(graph, None, ...) == 4
    executable = program.cuGraphInstantiateWithFlags(..., graph, 0)
    program.cuGraphDestroy(graph)
    assert program.held() == 0
    for _ in range(2):
        program.cuGraphLaunch(executable, stream)
    program.cuCtxSynchronize()
    assert program.held() == 64
    program.cuDeviceGraphMemTrim(0)
    assert program.held() == 0


def test_racing_threads_and_processes_share_exactly_the_card(node):
    racers = [node.program().open_context() for _ in range(2)]
    for racer in racers:
        racer.send(f"grab_in_threads({racer.context}, {2 * MIB})")
    assert sum(racer.receive() for racer in racers) == (CAPACITY - 2 * 102) // 2


def test_a_forked_child_owns_nothing(node, program):
    assert program.fork_a_child() == 3
    program.kill()
    assert node.program().mib_by_pid() == {}


def test_proc_address_picks_by_version_and_stream_flag(program, fails):
    for name, version, flags, symbol in [
        (b"cuCtxCreate", 11030, 0, "cuCtxCreate_v2"),
        (b"cuCtxCreate", 13000, 0, "cuCtxCreate_v4"),
        (b"cuMemAlloc", 12000, 2, "cuMemAlloc_v2"),
        (b"cuMemAllocAsync", 12000, 0, "cuMemAllocAsync"),
        (b"cuMemAllocAsync", 12000, 2, "cuMemAllocAsync_ptsz"),
    ]:
        found = program.cuGetProcAddress_v2(name, ..., version, flags, ...)
        assert found == [program.address_of(symbol), 0]
    assert program.address_of("cuMemAllocAsync") != program.address_of("cuMemAllocAsync_ptsz")
    assert program.cuGetProcAddress_v2(b"cuMemAllocAsync", ..., 11000, 0, ...) == [0, 2]
    with fails(500):
        program.cuGetProcAddress(b"cuNothing", ..., 12000, 0)


def test_utilisation_follows_launches(program, fails):
    with fails(6):
        program.busy_pids(0)
    program.launch()
    assert program.busy_pids(0) == [program.pid]
