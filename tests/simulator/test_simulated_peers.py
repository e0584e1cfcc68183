"""One process on two GPUs. Memory is on GPU 0, and the current context on GPU 1."""

import pytest

MIB = 1 << 20
ON_GPU_0, GPU_1 = [1, 1, *[0] * 9], 1 | 1 << 32
OK, ILLEGAL_ADDRESS = 0, 700
FOR_EVER = 1_000_000


@pytest.fixture
def program(node):
    program = node.program().open_context()
    program.peer, program.plain = program.context, program.allocate(2)
    return program.open_context(1)


def touch(program, address):
    program.add_slowly(address, 4, 1, 0)
    return program.call("cuCtxSynchronize")[0]


def test_a_kernel_needs_peer_access_and_a_copy_does_not(program):
    program.cuMemcpyHtoD_v2(program.plain, b"\7\0\0\0", 4)
    assert touch(program, program.plain) == ILLEGAL_ADDRESS
    program.cuCtxCreate_v2(..., 0, 1)
    program.cuCtxEnablePeerAccess(program.peer, 0)
    assert (touch(program, program.plain), program.word(program.plain)) == (OK, 8)


def test_peer_access_goes_one_way_and_from_one_context(program):
    own = program.allocate(2)
    program.cuCtxEnablePeerAccess(program.peer, 0)
    program.cuCtxCreate_v2(..., 0, 1)
    assert touch(program, program.plain) == ILLEGAL_ADDRESS
    program.cuCtxSetCurrent(program.peer)
    assert touch(program, own) == ILLEGAL_ADDRESS


def test_each_mistake_with_peers_has_its_error(program):
    assert [program.cuDeviceCanAccessPeer(..., 1, peer) for peer in (0, 1)] == [1, 0]
    neighbour = program.cuCtxCreate_v2(..., 0, 1)
    program.cuCtxPopCurrent_v2(None)
    peers = program.context, neighbour, program.peer, program.peer
    assert [program.call("cuCtxEnablePeerAccess", peer, 0)[0] for peer in peers] == [
        201,
        217,
        OK,
        704,
    ]
    assert [program.call("cuCtxDisablePeerAccess", program.peer)[0] for _ in "ab"] == [OK, 705]


def test_disabling_peer_access_under_a_kernel_is_a_fault(program):
    program.cuCtxEnablePeerAccess(program.peer, 0)
    program.add_slowly(program.plain, 4, 1, FOR_EVER)
    program.cuCtxDisablePeerAccess(program.peer)
    assert program.call("cuStreamQuery", None) == [ILLEGAL_ADDRESS]


@pytest.mark.parametrize("is_granted", [False, True])
def test_a_mapping_needs_its_own_access_despite_peer_access(program, is_granted):
    address = program.mapped(2 * MIB, ON_GPU_0)[0]
    program.cuCtxEnablePeerAccess(program.peer, 0)
    if is_granted:
        program.cuMemSetAccess(address, 2 * MIB, [GPU_1, 3], 1)
    assert touch(program, address) == (OK if is_granted else ILLEGAL_ADDRESS)


def test_a_pools_access_covers_its_old_and_new_memory(program, fails):
    pool = program.cuDeviceGetDefaultMemPool(..., 0)
    program.cuCtxEnablePeerAccess(program.peer, 0)
    old = program.cuMemAllocFromPoolAsync(..., MIB, pool, None)
    program.cuMemPoolSetAccess(pool, [GPU_1, 3], 1)
    new = program.cuMemAllocFromPoolAsync(..., MIB, pool, None)
    assert (touch(program, old), touch(program, new)) == (OK, OK)
    with fails(101):
        program.cuMemPoolSetAccess(pool, [1, 0], 1)
    program.cuMemPoolSetAccess(pool, [GPU_1, 0], 1)
    assert touch(program, new) == ILLEGAL_ADDRESS


@pytest.mark.parametrize("device", [0, 1])
def test_a_synchronize_waits_for_the_current_context_alone(program, device):
    program.add_slowly(0, 0, 0, FOR_EVER)
    other = program.cuCtxCreate_v2(..., 0, device)
    assert program.call_in_thread(30, other, "cuCtxSynchronize") == [OK]
    assert program.call_in_thread(0.15, program.context, "cuCtxSynchronize") is None
