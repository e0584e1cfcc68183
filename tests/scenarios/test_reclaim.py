"""Borrowing and reclaim. These run on the simulated and on a real driver."""

import pytest

from support import GIB, MIB, OK, OUT_OF_MEMORY, eventually

MODES = ["--mode=time-slicing", "--mode=sm-sharing"]


def borrower(node, name, holds, *options):
    return node.tenant(name, node.part(0.1), node.part(1), *options).holding(node.part(holds))


@pytest.mark.parametrize("mode", MODES)
def test_a_whole_request_is_taken_back_from_two_borrowers_in_one_call(either, mode):
    bystander = either.tenant("bystander", either.part(0.1), None, mode).holding(either.part(0.05))
    first, second = borrower(either, "first", 0.45, mode), borrower(either, "second", 0, mode)
    second.fill()
    request = either.part(0.65) + MIB  # no whole number of pages, as with KAI's portions
    owner = either.tenant("owner", request, request + 2 * GIB, mode)
    assert owner.open_context() == OK
    assert owner.plain(request) == OK
    assert first.exits() and second.exits()
    assert bystander.plain(either.part(0.02)) == OK
    assert "ended to give back borrowed memory" in either.stderr_of("first")
    assert "MPS did not terminate" not in either.log_text()


@pytest.mark.parametrize("kind", ["stream_ordered", "virtual", "graph"])
def test_other_kinds_of_allocation_claim_too(either, kind):
    owner = either.tenant("owner", either.part(0.5)).holding(0)
    victim = borrower(either, "victim", 0.8)
    assert getattr(owner, kind)(either.part(0.4)) == OK
    assert victim.exits()


def test_a_newcomer_gets_its_context_on_a_full_gpu(either):
    victim = borrower(either, "victim", 0.5)
    either.outsider().holding(0).fill()
    assert either.tenant("newcomer", 2 * GIB).open_context() == OK
    assert victim.exits()


def test_the_lowest_priority_gives_way_and_no_more_than_needed(either):
    large = borrower(either, "large", 0.5, "--priority=5")
    small = borrower(either, "small", 0.35, "--priority=1")
    assert either.gpu()["reclaim_order"] == ["small", "large"]
    either.tenant("owner", either.part(0.4)).holding(either.part(0.35))
    assert small.exits()
    assert large.is_alive()


def test_a_notebook_loses_its_largest_kernel_and_nothing_else(either):
    server = either.tenant("notebook", either.part(0.1), either.part(1))
    large = server.sibling().holding(either.part(0.6))
    small = server.sibling().holding(either.part(0.2))
    either.tenant("owner", either.part(0.5)).holding(either.part(0.45))
    assert large.exits()
    assert server.is_alive() and small.is_alive()


def test_borrowing_never_causes_a_reclaim(either):
    first = borrower(either, "first", 0.7)
    second = borrower(either, "second", 0)
    assert second.plain(either.part(0.4)) == OUT_OF_MEMORY
    second.fill()
    assert first.is_alive()
    assert 100 * MIB < either.gpu()["free_bytes"] < 300 * MIB  # the headroom is never lent


def test_nobody_is_harmed_for_a_claim_that_borrowers_cannot_cover(either):
    outsider = either.outsider().holding(either.part(0.6))
    victim = borrower(either, "victim", 0.2)
    owner = either.tenant("owner", either.part(0.7)).holding(0)
    assert owner.plain(either.part(0.6)) == OUT_OF_MEMORY
    assert victim.is_alive() and outsider.is_alive()
    assert "held outside of any tenant" in either.stderr_of("owner")


def test_memory_that_a_claim_would_get_back_counts_as_free(either):
    owner = either.tenant("owner", either.part(0.5)).holding(0)
    borrower(either, "victim", 0).fill()
    free = owner.memory_info()["free"]
    assert free == pytest.approx(
        either.part(0.5) - either.tenants()["owner"]["used_bytes"], abs=MIB * 2
    )
    assert owner.plain(free) == OK


def test_freed_memory_goes_to_the_claim_and_not_to_a_greedy_borrower(either):
    owner = either.tenant("owner", either.part(0.5)).holding(0)
    victim = borrower(either, "victim", 0.7, "--priority=1")
    greedy = borrower(either, "greedy", 0.2, "--priority=9")
    size = either.part(0.45)
    greedy.churn(size)
    assert owner.plain(size) == OK
    assert victim.exits()
    assert greedy.is_alive()
    assert OK not in map(int, greedy.evaluate("churned"))


def test_when_requests_fill_the_capacity_all_reach_them_together(either):
    half = either.part(0.5)
    tenants = [either.tenant(name, half).holding(0) for name in ("a", "b")]
    for worker in tenants:
        worker.fill()
    eventually(lambda: all(t["used_bytes"] > half - 16 * MIB for t in either.tenants().values()))
    assert all(worker.is_alive() for worker in tenants)


@pytest.mark.parametrize("kind", ["plain", "stream_ordered"])
def test_an_owner_that_would_cut_into_the_headroom_has_it_taken_back(either, kind):
    owner = either.tenant("owner", either.part(0.5)).holding(0)
    victim = borrower(either, "victim", 0.7)
    assert getattr(owner, kind)(either.gpu()["free_bytes"] - 100 * MIB) == OK
    assert either.gpu()["free_bytes"] > 250 * MIB
    assert victim.exits()


def test_the_smallest_process_that_is_enough_goes(either):
    trainer = either.tenant("a", either.part(0.5), either.part(1)).holding(either.part(0.45))
    shell = trainer.sibling().holding(either.part(0.15))
    either.tenant("owner", either.part(0.5)).holding(either.part(0.42))
    assert shell.exits() and trainer.is_alive()
