import pytest

from sublet_statemachine.time_use import (
    TimeRecord,
    Timesheet,
    TimeUse,
    debts_in,
    shared_parts,
    time_used,
)


def overrunning(seconds, place=0):
    return Timesheet(overran=tuple(seconds * (each == place) for each in range(8)))


def test_kernels_that_overrun_a_turn_share_it_with_its_owner_and_each_other():
    sheets = {"owner": Timesheet(first=0.1), "x": overrunning(0.03), "y": overrunning(0.05)}
    debts = debts_in(sheets, ["owner"])
    assert debts == pytest.approx({("x", "owner"): 0.01, ("y", "owner"): 0.02})
    assert time_used(sheets, {}, debts) == pytest.approx({"owner": 0.07, "x": 0.01, "y": 0.02})


@pytest.mark.parametrize(
    ("other", "part"),
    [
        (Timesheet(), 1),
        (Timesheet(sharing=1), 1 / 2),
        (Timesheet(sharing=0.8, held=0.2), 1 / 2),
        (Timesheet(sharing=0.1), 0.95),
    ],
    ids=["alone", "always at work", "at a limit too", "now and then"],
)
def test_time_in_nobodys_turn_is_split_with_those_that_run_in_it(other, part):
    sheets = {"own": Timesheet(sharing=0.8, held=0.2), "other": other}
    assert shared_parts(sheets, 1)["own"] == pytest.approx(part)


def test_a_timesheet_cannot_go_back_or_run_far_ahead_of_the_clock():
    change = Timesheet(first=1e9, held=1).since(Timesheet(held=5), seconds=0.2)
    assert change.held == 0 and change.first < 0.4


@pytest.mark.parametrize(
    ("sheet", "is_met"),
    [
        (Timesheet(first=0.06, held=0.14), True),
        (Timesheet(first=0.04, held=0.16), False),
        (Timesheet(first=0.01, held=0.05), True),
    ],
    ids=["had its turn", "had less", "ran out of work"],
)
def test_whether_a_request_of_30_was_met(sheet, is_met):
    record = TimeRecord(TimeUse())
    for _ in range(20):
        use = record.add(sheet, sheet.first, 0.2, request=30)
    assert use.is_request_met is is_met
    assert use.used_seconds == pytest.approx(20 * sheet.first)
    assert use.held_percent == pytest.approx(500 * sheet.held)
