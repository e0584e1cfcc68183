from dataclasses import replace
from pathlib import Path

import pytest

from sublet_statemachine import lives
from sublet_statemachine.actions import Conclude, Deed, Skip, Spill, Suspend, Terminate, Trim
from sublet_statemachine.agenda import Agenda, Outcome, Past, Work
from sublet_statemachine.decide import decide
from sublet_statemachine.fraction import OnReclaim
from sublet_statemachine.snapshot import Snapshot
from support import GIB
from support.usages import (
    HOST,
    NOW,
    POLICY,
    claim,
    decided,
    holding,
    of_kind,
    process,
    spiller,
    usage,
)

OWNER = holding("owner", 8)


def steps(*facts, **others):
    """The deeds, and why steps were skipped."""
    decision = decided(*facts, **others)
    return list(map(type, of_kind(Deed, decision))), [s.why for s in of_kind(Skip, decision)]


def test_a_spill_takes_only_borrowed_bytes_and_only_as_many_as_needed():
    node = usage(0, OWNER, spiller("a", 2, 4), spiller("b", 2, 12, priority=1))
    spills = of_kind(Spill, decided(node, claim(5)))
    assert [sum(each.sizes.values()) / GIB for each in spills] == [2, 3.25]


@pytest.mark.parametrize(
    ("borrower", "others", "deed", "why"),
    [
        (spiller("a", 1, 16, spillable=3), {}, Suspend, "only 3Gi of its memory can move"),
        (spiller("a", 1, 16), {"pasts": {"a": Past({Spill: NOW})}}, Suspend, "failed a moment"),
        (spiller("a", 1, 16, spillable=0, is_mps_client=True), {}, Terminate, "client of MPS"),
        (spiller("a", 1, 16), {"host": replace(HOST, budget=GIB)}, Terminate, "--host-budget"),
        (spiller("a", 1, 16), {"host": replace(HOST, available=GIB)}, Terminate, "node has only"),
    ],
)
def test_a_step_that_cannot_be_taken_gives_way_to_the_next(borrower, others, deed, why):
    deeds, skipped = steps(usage(0, OWNER, borrower), claim(5), **others)
    assert deeds == [deed] and why in skipped[-1]


def test_every_borrower_with_pools_is_trimmed_once_before_any_is_harmed():
    ends = {"pooled": 4, "on_reclaim": OnReclaim.TERMINATE}
    tenants = spiller("a", 1, 6, pooled=4), spiller("b", 1, 6, priority=9, **ends)
    node = usage(0, OWNER, *tenants, spiller("within", 4, 4, pooled=4))
    trims = of_kind(Deed, decided(node, waiting := claim(2)))
    assert [(type(each), each.tenant) for each in trims] == [(Trim, "a"), (Trim, "b")]
    assert steps(node, waiting, *map(Work, trims)) == ([], [])
    pasts = {name: Past(trimmed_at={"GPU-0": NOW}) for name in "ab"}
    assert steps(node, waiting, pasts=pasts) == ([Spill], [])


def test_others_spill_before_a_borrower_that_cannot_is_suspended():
    node = usage(0, OWNER, spiller("a", 1, 8, spillable=1), spiller("b", 1, 8, priority=1))
    spills = of_kind(Deed, decided(node, claim(3)))
    assert [(each.tenant, sum(each.sizes.values()) / GIB) for each in spills] == [
        ("a", 1),
        ("b", 2.25),
    ]


def test_a_tenants_memory_limit_bounds_only_what_the_driver_moves():
    def deeds(gib, **fields):
        borrower = spiller("a", 1, 16, spillable=7, **fields)
        host = replace(HOST, cgroup_rooms={borrower.processes[0].pid: {"pod": 2 * GIB}})
        return of_kind(Deed, decided(usage(0, OWNER, borrower), claim(gib), host=host))

    assert [type(each) for each in deeds(5) + deeds(7.5)] == [Spill, Terminate]
    [suspend] = deeds(5, on_reclaim=OnReclaim.SUSPEND, is_mps_client=True)
    assert suspend.keeps_contexts and suspend.held == suspend.pids


@pytest.mark.parametrize(
    ("tenant", "host", "gib"),
    [
        (spiller("a", 1, 6), HOST, 5),
        (spiller("a", 6, 6), HOST, 0),
        (holding("a", 1, 6), HOST, 0),
        (spiller("a", 1, 6, spilled=2), replace(HOST, budget=8 * GIB), 3),
        (spiller("a", 1, 6), replace(HOST, available=8 * GIB), 1),
    ],
)
def test_staging_lies_ready_for_what_could_spill_as_far_as_the_host_can_spare_it(tenant, host, gib):
    assert decided(usage(0, OWNER, tenant), host=host).staging == gib * GIB


def suspender(name, size, pid):
    return holding(name, 1, process(size, pid=pid), on_reclaim=OnReclaim.SUSPEND)


def test_claims_on_two_gpus_share_one_host_budget():
    gpus = [usage(0, OWNER, suspender(f"a{n}", 16, n + 1), index=n) for n in (0, 1)]
    deeds, _ = steps(*gpus, claim(5), claim(5, index=1), host=replace(HOST, budget=20 * GIB))
    assert deeds == [Suspend, Terminate]


def test_only_moves_within_a_cgroup_use_up_its_room():
    gpus = [usage(0, OWNER, suspender(f"a{n}", 16, n + 1), index=n) for n in (0, 1)]
    for second, deed in (("other", Suspend), ("pod", Terminate)):
        host = replace(HOST, cgroup_rooms={1: {"pod": 20 * GIB}, 2: {second: 20 * GIB}})
        assert steps(*gpus, claim(5), claim(5, index=1), host=host)[0] == [Suspend, deed]


def test_a_victim_of_two_claimed_gpus_is_suspended_once():
    gpus = [usage(0, OWNER, suspender("a", 16, pid=1), index=n) for n in (0, 1)]
    assert steps(*gpus, claim(5), claim(5, index=1)) == ([Suspend], [])


def test_a_victim_that_is_busy_is_waited_for_and_nobody_goes_in_its_place():
    node = usage(0, OWNER, holding("other", 4), spiller("a", 1, 9), holding("b", 1, 7, priority=1))
    [first] = of_kind(Spill, decided(node, waiting := claim(2)))
    assert steps(node, waiting, claim(3, "other"), Work(first)) == ([], [])


def test_a_guards_word_that_it_has_spilled_is_checked_against_the_figures():
    node = usage(0, OWNER, spiller("a", 1, 16))
    [spill] = of_kind(Spill, decided(node, waiting := claim(2)))
    assert not of_kind(Conclude, decided(node, waiting, Work(spill, Outcome(NOW + 0.1))))
    again = {"a": Past(spilled_at=NOW)}
    [end] = of_kind(Conclude, decided(node, waiting, Work(spill, Outcome(NOW - 0.1)), pasts=again))
    assert "still shows 2.25Gi" in end.error


def test_a_borrower_that_grew_before_the_freeze_spills_more_and_is_believed_only_that_once():
    agenda, deeds = Agenda(0, {(waiting := claim(2)).id: waiting}), []
    node = usage(0, OWNER, spiller("a", 1, 16))  # it is as large after each spill as before
    snapshot = Snapshot({node.gpu.uuid: node}, (), HOST, agenda, POLICY)
    for _ in range(5):
        for action in decide(snapshot, NOW).actions:
            agenda.take(action, NOW)
            if isinstance(action, Deed):
                deeds.append(type(action))
                agenda.finish(action, Outcome(NOW - 0.1))
    assert deeds == [Spill, Spill, Suspend]


@pytest.mark.parametrize(("stranded", "deeds"), [((), []), ((1,), [Terminate])])
def test_a_failed_suspension_ends_a_process_unasked_only_if_it_cannot_run(stranded, deeds):
    node = usage(0, OWNER, suspender("a", 16, pid=1))
    [suspend] = of_kind(Suspend, decided(node, claim(2)))
    assert steps(node, Work(suspend, Outcome(NOW, "it failed", stranded)))[0] == deeds


def test_the_manual_shows_the_life_of_a_process():
    assert lives.diagram() in (Path(__file__).parents[2] / "docs/architecture.md").read_text()
