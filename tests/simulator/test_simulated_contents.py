import random
import resource

import pytest

MIB, GIB = 1 << 20, 1 << 30
ON_GPU_0, ON_HOST = [1, 1, *[0] * 9], [1, 3, *[0] * 9]
NO_ACCESS, READ = 0, 1


@pytest.fixture
def program(node):
    return node.program().open_context()


def test_fresh_memory_is_garbage_even_at_a_reused_address(program):
    first = program.allocate(2)
    garbage = program.read(first, 8)
    program.cuMemsetD8_v2(first, 0, 2 * MIB)
    program.cuMemFree_v2(first)
    assert program.allocate(2) == first
    assert program.read(first, 8) != garbage
    assert 0 not in garbage + program.read(first, 8)


def test_any_series_of_writes_reads_as_it_would_from_plain_memory(program):
    size, chance = 256, random.Random(0)
    start, stream = program.cuMemAlloc_v2(..., 2 * size), program.cuStreamCreate(..., 0)
    model = bytearray(program.read(start, 2 * size))
    for _ in range(600):
        at, to = sorted(chance.sample(range(2 * size + 1), 2))
        data, width = chance.randbytes(to - at), chance.choice([1, 2, 4])
        match chance.choice(["set", "write", "copy", "add"]):
            case "set":
                at, count, value = at - at % width, (to - at) // width, chance.randbytes(width)
                memset = getattr(program, f"cuMemsetD{8 * width}Async")
                memset(start + at, int.from_bytes(value, "little"), count, stream)
                model[at : at + count * width] = value * count
            case "write":
                program.cuMemcpyHtoD_v2(start + at, data, len(data))
                model[at:to] = data
            case "copy":
                low, high, count = at // 2, size + chance.randrange(size // 2), to // 4
                source, target = chance.sample([low, high], 2)
                count = min(count, size - low)
                program.cuMemcpy(start + target, start + source, count)
                model[target : target + count] = model[source : source + count]
            case "add":
                at, amount = at - at % 4, chance.getrandbits(32)
                program.add_slowly(start + at, to - at, amount, 0, stream)
                for word in range(at, to - 3, 4):
                    total = int.from_bytes(model[word : word + 4], "little") + amount
                    model[word : word + 4] = (total % 2**32).to_bytes(4, "little")
        assert program.read(start, 2 * size) == model


@pytest.mark.parametrize("suffix", ["_v2", "_v2_ptds", "Async_v2", "Async_v2_ptsz"])
def test_each_form_of_a_copy_moves_the_bytes(program, suffix):
    first, second, pinned = (
        program.allocate(1),
        program.allocate(1),
        program.cuMemAllocHost_v2(..., 4),
    )
    getattr(program, f"cuMemcpyHtoD{suffix}")(first, b"\1\2\3\4", 4, None)
    getattr(program, f"cuMemcpyDtoD{suffix}")(second, first, 4, None)
    getattr(program, f"cuMemcpyDtoH{suffix}")(pinned, second, 4, None)
    program.cuCtxSynchronize()
    assert program.peek(pinned, 4) == [1, 2, 3, 4]


def test_copies_with_attributes_move_the_bytes(program):
    start, in_order = program.allocate(1), 1
    program.cuMemsetD8_v2(start, 0, 32)
    program.cuMemcpyWithAttributesAsync(start, b"abcdefgh", 8, [in_order, 0, 0], None)
    packed, spaced = [1, start, 0, 0, 0], [1, start + 16, 3, 3, 0]
    program.cuMemcpy3DWithAttributesAsync([*packed, *spaced, 2, 2, 2, in_order], 0, None)
    assert program.read(start + 16, 14) == b"ab\0cd\0\0\0\0ef\0gh"


def test_a_whole_card_is_set_added_to_and_moved_to_the_host_in_little_memory(node):
    node.install("1x81Gi")
    program, size = node.program().open_context(), 80 * GIB
    resource.prlimit(program.pid, resource.RLIMIT_DATA, (GIB // 4, GIB // 4))
    card, host = program.mapped(size, ON_GPU_0)[0], program.mapped(size, ON_HOST)[0]
    program.cuMemsetD8_v2(card, 7, size)
    program.add_slowly(card, size, 1, 0)
    program.cuMemcpyDtoD_v2(host, card, size)
    assert program.read(host + size - 4, 4) == b"\x08\7\7\7"


@pytest.mark.parametrize("place", [ON_GPU_0, ON_HOST], ids=["device", "host"])
def test_contents_follow_the_handle_and_not_the_address(program, place):
    (here, first), (there, second) = program.mapped(2 * MIB, place), program.mapped(2 * MIB, place)
    program.cuMemcpyHtoD_v2(here, b"first", 5)
    program.cuMemcpyHtoD_v2(there, b"other", 5)
    for address, handle in (here, second), (there, first):
        program.cuMemUnmap(address, 2 * MIB)
        program.cuMemMap(address, 2 * MIB, 0, handle, 0)
        program.cuMemSetAccess(address, 2 * MIB, [1, READ], 1)
    assert (program.read(here, 5), program.read(there, 5)) == (b"other", b"first")


def test_a_copy_needs_a_mapping_and_the_right_and_its_failure_does_not_stick(program, fails):
    address, plain = program.mapped(2 * MIB, ON_GPU_0)[0], program.cuMemAlloc_v2(..., 100)
    program.cuMemcpyHtoD_v2(address, b"kept", 4)
    program.cuMemSetAccess(address, 2 * MIB, [1, READ], 1)
    with fails(1):
        program.cuMemsetD8_v2(address, 0, 4)
    assert program.read(address, 4) == b"kept"
    program.cuMemSetAccess(address, 2 * MIB, [1, NO_ACCESS], 1)
    with fails(1):
        program.read(address, 4)
    program.cuMemUnmap(address, 2 * MIB)
    for source, size in (address, 4), (8, 4), (plain + 50, 51):
        with fails(1):
            program.cuMemcpy(plain, source, size)
    program.cuCtxSynchronize()


def test_contents_survive_a_checkpoint(node, program):
    address, agent = program.allocate(2), node.program()
    program.cuMemcpyHtoD_v2(address, b"\1\0\0\0", 4)
    program.add_slowly(address, 4, 1, 100)
    agent.cuInit(0)
    for step in "Lock", "Checkpoint", "Restore", "Unlock":
        getattr(agent, f"cuCheckpointProcess{step}")(program.pid, None)
    assert program.call("cuStreamQuery", None) == [0]
    assert program.read(address, 4) == b"\2\0\0\0"


def test_memory_that_goes_to_the_host_and_back_takes_no_room_again(program):
    size = 32 * MIB
    start = program.cuMemAddressReserve(..., 4 * size, 0, 0, 0)
    for index in range(4):
        program.map_fresh(start + index * size, size)
    program.cuMemsetD32_v2(start + 12, 0x01020304, 2 * size // 4)
    program.cuMemcpyHtoD_v2(start + size + 4093, b"needle", 6)
    places = [start + at for at in (0, size - 8, size + 4090, 2 * size, 4 * size - 16)]
    expected, before = [program.read(place, 16) for place in places], program.private_mib()
    program.move_out_and_back(program.context, start, 4, size)
    assert [program.read(place, 16) for place in places] == expected
    assert program.private_mib() - before < 16


def test_a_repeated_word_from_pageable_memory_takes_no_room(program):
    size = 64 * MIB
    address, room, before = program.allocate(64), program.shared_room(size), program.private_mib()
    program.cuMemcpyHtoD_v2(address, room, size)
    assert program.read(address + size - 4, 4) == bytes(4)
    assert program.private_mib() - before < 16


def test_repeating_and_varying_bytes_come_back_as_they_went_in(program):
    chance, address = random.Random(0), program.allocate(2)
    periods = [1, 2, 3, 4, 8, 16, 5000] * 4
    data = b"".join(
        (chance.randbytes(period) * 20_000)[: chance.randrange(20_000)] for period in periods
    )
    program.cuMemcpyHtoD_v2(address + 1, data, len(data))
    assert program.read(address + 1, len(data)) == data
    program.add_slowly(address + 4, len(data) - 8, 1, 0)
    words = (data[at : at + 4] for at in range(3, len(data) - 9, 4))
    sums = b"".join(
        ((int.from_bytes(w, "little") + 1) % 2**32).to_bytes(4, "little") for w in words
    )
    assert program.read(address + 4, len(sums)) == sums


def test_the_time_for_mappings_grows_with_their_number_even_beside_a_kernel(node):
    node.install("1x400Gi")
    program, size = node.program().open_context(), 32 * MIB
    busy, start = (program.cuMemAddressReserve(..., 5000 * size, 0, 0, 0) for _ in range(2))
    alone = program.cycle_mappings(start, 5000, size)
    program.evaluate(f"[map_fresh({busy} + index * {size}, {size}) for index in range(5000)]")
    program.add_slowly(busy, 5000 * size, 1, 1_000_000, program.cuStreamCreate(..., 1))
    crowded = program.cycle_mappings(start, 5000, size)
    assert alone < 30 * program.cycle_mappings(start, 500, size)
    assert crowded < 3 * alone
