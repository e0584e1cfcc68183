from dataclasses import replace

import pytest

from sublet_statemachine.actions import Terminate, Tighten
from sublet_statemachine.usage import Account
from sublet_statemachine.watchdog import SETTLE_SECONDS, overstep
from support import GIB
from support.usages import NOW, decided, ending, holding, usage

UNGUARDED = None


def culprits(*processes, in_call=False, over_for=0, **terms):
    """Each process is (GiB used, GiB that its guard admits to), under a limit of 8Gi."""
    tenant = holding("a", 4, *(used for used, _ in processes), **{"limit": 8} | terms)
    accounts = {
        each.pid: Account(allocated=int(admitted * GIB), in_call=in_call)
        for each, (_, admitted) in zip(tenant.processes, processes, strict=True)
        if admitted is not UNGUARDED
    }
    return [each.used / GIB for each in overstep(replace(tenant, accounts=accounts), over_for)]


CASES = {
    "at the limit": ([(8, UNGUARDED)], []),
    "no guard, no allowance": ([(8.125, UNGUARDED)], [8.125]),
    "within what the driver may add": ([(8.25, 8)], []),
    "beyond what the driver may add": ([(8.5, 8)], [8.5]),
    "the process with no guard, though smaller": ([(7, 1), (2, UNGUARDED)], [2]),
    "the process that hides most, though smaller": ([(7, 6.5), (2, 0)], [2]),
    "as many as it takes": ([(5, UNGUARDED), (4.5, UNGUARDED), (4, UNGUARDED)], [5, 4.5]),
    "the honest keep their allowance": ([(8.125, 8), (1, UNGUARDED)], [1]),
    "what is leaving does not count": ([(6, 6), (ending(6), UNGUARDED)], []),
}


@pytest.mark.parametrize("case", CASES)
def test_who_is_ended(case):
    processes, expected = CASES[case]
    assert culprits(*processes) == expected


def test_a_guard_in_mid_call_is_given_a_moment_and_no_more():
    assert culprits((9, 8), in_call=True) == []
    assert culprits((9, 8), in_call=True, over_for=SETTLE_SECONDS) == [9]
    assert culprits((7, 7), (2, UNGUARDED), in_call=True) == [2]


def test_a_lowered_limit_is_no_offence():
    assert culprits((10, 10), ceiling=12) == []
    assert culprits((13, 10), ceiling=12) == [13]


def test_nobody_is_ended_before_a_close_and_fresh_look():
    over = holding("a", 4, 9, limit=8, over_since=NOW)
    glimpsed = decided(usage(7, over, shows_exits=False))
    assert (glimpsed.actions, glimpsed.looks) == ([], {"GPU-0": 0})
    assert decided(usage(7, over, age=2)).actions == []
    assert list(map(type, decided(usage(7, over)).actions)) == [Terminate]


def test_a_tenant_is_held_to_a_lowered_limit_once_it_is_under_it():
    assert decided(usage(7, holding("a", 4, 9, limit=8, ceiling=12))).actions == []
    under = usage(9, holding("a", 4, 7, limit=8, ceiling=12))
    assert decided(under).actions == [Tighten("a", "GPU-0")]
