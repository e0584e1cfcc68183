import pytest

MIB = 1 << 20
ON_GPU_0, ON_GPU_1, ON_HOST = ([1, place, *[0] * 9] for place in (1, 1 | 1 << 32, 3))
HOST, DEVICE = 1, 2
ATTRIBUTES = {
    "context": 1,
    "type": 2,
    "device_pointer": 3,
    "host_pointer": 4,
    "buffer": 7,
    "managed": 8,
    "ordinal": 9,
    "ipc": 10,
    "start": 11,
    "size": 12,
    "mapped": 13,
    "handle_types": 14,
    "pool": 17,
    "mapping_size": 18,
    "mapping_base": 19,
}
SYNC_MEMOPS = 6


@pytest.fixture
def program(node):
    return node.program().open_context()


def ask(program, address, name):
    """None for an error."""
    result, value = program.call("cuPointerGetAttribute", ..., ATTRIBUTES[name], address)
    assert result in (0, 1)
    return None if result else value


def check(program, address, **expected):
    assert {name: ask(program, address, name) for name in expected} == expected


def test_plain_memory_belongs_to_its_context(node):
    program = node.program().open_context(1)
    start = program.allocate(3)
    inside = start + 8
    check(program, inside, context=program.context, type=DEVICE, ordinal=1, managed=0, ipc=1)
    check(program, inside, device_pointer=inside, host_pointer=None, handle_types=0, pool=0)
    check(program, inside, start=start, size=3 * MIB, mapping_base=start, mapping_size=4 * MIB)
    first = ask(program, start, "buffer")
    program.cuMemFree_v2(start)
    check(program, start, **dict.fromkeys(ATTRIBUTES))
    assert program.allocate(3) == start
    assert ask(program, start, "buffer") != first


def test_managed_pinned_and_pooled_memory_are_told_apart(program):
    managed, pinned = program.cuMemAllocManaged(..., 8, 1), program.cuMemAllocHost_v2(..., 8)
    pooled, pool = program.cuMemAllocAsync(..., 8, None), program.cuDeviceGetMemPool(..., 0)
    check(program, managed, type=DEVICE, managed=1, host_pointer=managed, ipc=0)
    check(program, pinned, type=HOST, context=program.context, host_pointer=pinned, ipc=0)
    check(program, pooled, type=DEVICE, context=0, pool=pool, ipc=0)


@pytest.mark.parametrize(("location", "kind"), [(1, DEVICE), (3, HOST)])
def test_a_mapping_answers_for_its_handle_and_its_reservation(program, location, kind):
    start = program.cuMemAddressReserve(..., 8 * MIB, 0, 0, 0)
    first, second = (
        program.cuMemCreate(..., 2 * MIB, [1 | 1 << 32, location, 0, 0], 0) for _ in "ab"
    )
    addresses = [start + at * MIB for at in (2, 4, 6)]
    for address, handle in zip(addresses, (first, first, second), strict=True):
        program.cuMemMap(address, 2 * MIB, 0, handle, 0)
    address = addresses[0]
    check(program, address, type=kind, context=0, ipc=0, handle_types=1, device_pointer=None)
    check(program, address + 8, mapped=1, mapping_base=address, mapping_size=2 * MIB)
    check(program, address, start=start, size=8 * MIB)
    check(program, start, start=start, size=8 * MIB, mapped=0, type=None)
    one, same, other = (ask(program, address, "buffer") for address in addresses)
    assert one == same != other


def test_the_plural_form_gives_empty_values_in_place_of_errors(program):
    def answers(address):
        room = program.place([2**64 - 1] * 4)
        outputs = [room + 8 * index for index in range(4)]
        program.cuPointerGetAttributes(4, [2 | 9 << 32, 4 | 12 << 32], outputs, address)
        return program.words_at(room, 4)

    untouched = 0xFFFFFFFF << 32
    assert answers(program.allocate(2)) == [untouched | DEVICE, untouched, 0, 2 * MIB]
    assert answers(8) == [untouched, untouched | -2 % 2**32, 0, 0]


def test_only_plain_memory_can_be_made_synchronous(program, fails):
    with fails(801):
        program.cuPointerSetAttribute([1], SYNC_MEMOPS, program.mapped(2 * MIB, ON_GPU_0)[0])
    plain = program.allocate(2)
    program.cuPointerSetAttribute([1], SYNC_MEMOPS, plain)
    assert program.cuPointerGetAttribute(..., SYNC_MEMOPS, plain) == 1
    program.add_slowly(0, 0, 0, 1_000_000)
    program.send(f"call('cuMemsetD8_v2', {plain}, 0, 1)")
    assert program.is_blocked()


def test_a_dma_buf_needs_a_range_that_is_wholly_on_one_gpu(program, fails):
    start, plain = program.cuMemAddressReserve(..., 12 * MIB, 0, 0, 0), program.allocate(2)
    for index, place in enumerate([ON_HOST, ON_GPU_0, ON_GPU_0, ON_GPU_1]):
        handle = program.cuMemCreate(..., 2 * MIB, place, 0)
        program.cuMemMap(start + 2 * index * MIB, 2 * MIB, 0, handle, 0)
    for address, size in (plain, 2 * MIB), (start + 3 * MIB, 3 * MIB):
        descriptor = program.cuMemGetHandleForAddressRange(..., address, size, 1, 0)
        assert descriptor > 2
        program.evaluate(f"os.close({descriptor})")
    across = [(start + at * MIB, 2 * MIB) for at in (0, 1, 5, 7)]
    for address, size in (plain, 3 * MIB), (plain + 8, 4096), *across:
        with fails(1):
            program.cuMemGetHandleForAddressRange(..., address, size, 1, 0)
