import socket

import pytest

MIB = 1 << 20
POSIX = 1
EXPORTABLE = [1 | POSIX << 32, 1, 0, 0]
CONTEXT = 102


@pytest.fixture
def pair(node):
    """Starts two programs with a socket between them. The variables are for the second."""

    def start(**variables):
        one, other = map(node.cleanup.enter_context, socket.socketpair())
        maker = node.program(channel=one.fileno()).open_context()
        return maker, node.program(channel=other.fileno(), **variables).open_context()

    return start


def hand_over(sender, handle, receiver):
    """The result of the import, and the receiver's handle."""
    descriptor = sender.cuMemExportToShareableHandle(..., handle, POSIX, 0)
    sender.send_descriptor(sender.channel, descriptor)
    return receiver.import_from(receiver.channel)


def ipc_handle(program, address):
    return program.structure("cuIpcGetMemHandle", 8, ..., address)


def check_shared(maker, here, user, there):
    """The first word must be 7 already."""
    assert user.word(there) == 7
    user.add_slowly(there, 4, 1, 0)
    user.cuCtxSynchronize()
    assert maker.word(here) == 8
    maker.cuMemsetD32_v2(here, 9, 1)
    maker.cuCtxSynchronize()
    assert user.word(there) == 9


@pytest.mark.parametrize("location", [1, 3], ids=["device", "host"])
def test_an_imported_handle_has_the_same_bytes_and_outlives_its_maker(pair, location):
    maker, user = pair()
    here, handle = maker.mapped(4 * MIB, [1 | POSIX << 32, location, 0, 0])
    maker.cuMemcpyHtoD_v2(here, b"\7\0\0\0", 4)
    there = user.map(hand_over(maker, handle, user)[1], 4 * MIB)
    check_shared(maker, here, user, there)
    assert user.bytes_on_host(there, 4 * MIB) == (4 * MIB if location == 3 else 0)
    maker.kill()
    assert user.word(there) == 9


def test_the_maker_pays_until_the_last_reference_is_gone(pair):
    maker, user = pair()
    handle = maker.cuMemCreate(..., 4 * MIB, EXPORTABLE, 0)
    imported = hand_over(maker, handle, user)[1]
    maker.cuMemRelease(handle)
    descriptor = user.cuMemExportToShareableHandle(..., imported, POSIX, 0)
    for let_go in f"call('cuMemRelease', {imported})", f"os.close({descriptor})":
        maker.cuCtxSynchronize()
        assert maker.mib_by_pid() == {maker.pid: CONTEXT + 4, user.pid: CONTEXT}
        user.evaluate(let_go)
    maker.cuCtxSynchronize()
    assert maker.mib_by_pid() == {maker.pid: CONTEXT, user.pid: CONTEXT}


def test_only_a_handle_that_was_made_for_it_is_exported(node, fails):
    program = node.program().open_context()
    handle = program.cuMemCreate(..., 2 * MIB, [1, 1, 0, 0], 0)
    with fails(1):
        program.cuMemExportToShareableHandle(..., handle, POSIX, 0)
    with fails(1):
        program.cuMemImportFromShareableHandle(..., 0, POSIX)


def test_an_importer_knows_the_gpu_by_its_own_number_or_not_at_all(pair):
    maker, user = pair(CUDA_VISIBLE_DEVICES="1,0")
    imported = hand_over(maker, maker.cuMemCreate(..., 2 * MIB, EXPORTABLE, 0), user)[1]
    assert user.structure("cuMemGetAllocationPropertiesFromHandle", 4, ..., imported)[1] >> 32 == 1
    maker, user = pair(CUDA_VISIBLE_DEVICES="1")
    assert hand_over(maker, maker.cuMemCreate(..., 2 * MIB, EXPORTABLE, 0), user)[0] == 101


@pytest.mark.parametrize("name", ["cuIpcOpenMemHandle", "cuIpcOpenMemHandle_v2"])
def test_opened_plain_memory_has_the_same_bytes_until_its_last_close(pair, fails, name):
    maker, user = pair()
    here = maker.allocate(4)
    maker.cuMemcpyHtoD_v2(here, b"\7\0\0\0", 4)
    there = user.open_ipc(ipc_handle(maker, here), 1, name)[1]
    assert user.open_ipc(ipc_handle(maker, here + 8), 1, name) == [0, there]
    check_shared(maker, here, user, there)
    maker.cuMemFree_v2(here)
    user.cuIpcCloseMemHandle(there)
    assert user.word(there) == 9
    assert maker.mib_by_pid() == {maker.pid: CONTEXT + 4, user.pid: CONTEXT}
    user.cuIpcCloseMemHandle(there)
    with fails(1):
        user.word(there)
    maker.cuCtxSynchronize()
    assert maker.mib_by_pid()[maker.pid] == CONTEXT


def test_plain_memory_opens_on_another_gpu_and_closes_with_its_context(pair, fails):
    maker, user = pair()
    here = maker.cuMemAlloc_v2(..., 4)
    maker.cuMemcpyHtoD_v2(here, b"\7\0\0\0", 4)
    context = user.cuCtxCreate_v2(..., 0, 1)
    assert user.open_ipc(ipc_handle(maker, here), 0)[0] == 217
    there = user.open_ipc(ipc_handle(maker, here))[1]
    check_shared(maker, here, user, there)
    user.cuCtxDestroy_v2(context)
    with fails(1):
        user.word(there)


def test_legacy_ipc_refuses_mappings_and_own_or_stale_handles(pair, fails):
    maker, user = pair()
    with fails(1):
        ipc_handle(maker, maker.mapped(2 * MIB, EXPORTABLE)[0])
    address = maker.allocate(2)
    handle = ipc_handle(maker, address)
    assert maker.open_ipc(handle)[0] == 201
    maker.cuMemFree_v2(address)
    assert ipc_handle(maker, maker.allocate(2)) != handle
    assert [user.open_ipc(stale)[0] for stale in (handle, [0] * 8)] == [400, 400]
