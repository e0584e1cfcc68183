"""Every kind of memory moves, and what works bare still works. On both drivers."""

import subprocess

import pytest

from support import GIB, MIB, OK, OUT_OF_MEMORY, eventually
from support.parking import Pair, with_contents

KINDS = ["pitched", "mapped", "mapped_in_pieces", "stream_ordered", "pool"]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_spills_and_returns_under_a_graph_that_was_made_before(either, kind):
    pair = Pair(either, "spill", kind)
    pair.borrower.capture_adding()
    pair.claim()
    assert not pair.is_suspended()
    pair.borrower.replay()
    assert pair.borrower.wrong_stripes() == []
    pair.give_back()
    pair.borrower.replay()
    assert pair.borrower.wrong_stripes() == []


def test_a_pointer_is_described_as_a_plain_one_is_wherever_its_pages_lie(either):
    pair, offset = Pair(either, "spill"), 700 * MIB
    pair.owner.write_stripes(pair.held, with_contents(pair.owner)[1])
    plain, before = pair.owner.described(offset), pair.borrower.described(offset)
    assert before | {"buffer": 0} == plain | {"buffer": 0}
    pair.claim()
    assert {str(pair.borrower.described(at)) for at in range(0, pair.held, 96 * MIB)} == {
        str(before)
    }


@pytest.mark.parametrize("is_spilled_first", [False, True])
def test_memory_shared_by_legacy_ipc_stays_shared_while_the_rest_moves(either, is_spilled_first):
    pair, size = Pair(either, "spill", spare=256 * MIB), 80 * MIB
    exporter = pair.borrower
    importer = with_contents(exporter.sibling().holding(0))[0]
    assert exporter.plain(size) == OK
    shared = exporter.evaluate("latest.value")
    exporter.fill_with(shared, size, 5)
    exporter.keep_adding(1)  # so that the shared memory is the coldest
    is_spilled_first and pair.claim(leaving=320 * MIB)
    handle = exporter.ipc_handle(shared)
    assert exporter.open_ipc(handle) != OK
    assert importer.open_ipc(handle) == OK
    imported = importer.evaluate("latest.value")
    pair.claim()
    assert importer.read_words(imported + size - 4096)[0] == 5
    importer.fill_with(imported, size, 6)
    assert [exporter.read_words(shared + at)[0] for at in (0, size - 4096)] == [6, 6]
    assert importer.evaluate("cuda.cuIpcCloseMemHandle(latest)") == OK
    assert exporter.stop_adding() == exporter.wrong_stripes() == []
    assert not pair.is_suspended()


def test_a_handle_of_many_chunks_is_exported_as_one_with_its_contents(either):
    exporter, ptx = with_contents(either.tenant("a", GIB, 4 * GIB, "--on-reclaim=spill").holding(0))
    importer = with_contents(either.tenant("b", GIB).holding(0))[0]
    exporter.write_stripes(80 * MIB, ptx, "mapped")
    exporter.offer_handle(path := str(either.switchboard.folder / "handle"))
    assert exporter.wrong_stripes() == []
    importer.accept_handle(path, 80 * MIB)
    importer.fill_with(importer.evaluate("latest.value") + 64 * MIB, 4096, 9)
    assert exporter.wrong_stripes() == [4]


@pytest.mark.parametrize("action", ["spill", "terminate"])
def test_what_a_pool_holds_unused_comes_back_with_no_harm(either, action):
    owner = either.tenant("owner", either.part(1 / 2)).holding(0)
    borrower = either.tenant("b", 2 * GIB, either.part(1), f"--on-reclaim={action}").holding(GIB)
    assert borrower.pool(either.part(3 / 4)) == OK
    borrower.free_latest()
    assert owner.plain(either.part(7 / 16)) == OK
    assert borrower.is_alive() and not either.tenants()["b"]["parked_bytes"]
    search = ["grep", "-rqs", "pools of b give", either.state / "history/routine"]
    eventually(lambda: subprocess.run(search).returncode == 0)  # old stories vanish meanwhile


@pytest.mark.parametrize("kind", ["plain", "stream_ordered"])
def test_a_victim_gets_again_what_it_has_freed_and_no_more(either, kind):
    pair = Pair(either, "spill", kind, spare=GIB)
    pair.claim()
    pair.borrower.free_all()
    pair.borrower.write_stripes(pair.held, with_contents(pair.borrower)[1], kind)
    assert pair.borrower.wrong_stripes() == []
    assert getattr(pair.borrower, kind)(512 * MIB) == OUT_OF_MEMORY
    pair.give_back()
    assert pair.borrower.wrong_stripes() == []
