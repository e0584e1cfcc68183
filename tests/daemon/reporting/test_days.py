from datetime import timedelta

import pytest

from sublet.reporting import days
from sublet_statemachine.spending import Account, Spending

WIDEST = Spending(2**62, 2**62, 2**62, 2**40, *[1.2345678901234567e200] * 7)


def test_a_day_stays_within_its_bound_and_loses_no_total(tmp_path):
    names = [f'{n}\N{ROCKET}"' * 40 for n in range(600)]
    for _ in range(2):  # a restart does not begin the count anew
        day = days.OpenDay(tmp_path, days.today(), simulated=False)
        for user in range(8):
            for name in names:
                day.add(Account("(exec)", user), WIDEST)
                day.add(Account("(exec)", user, name, 2**62), WIDEST)
        day.prepare_saving()()
    [path] = tmp_path.iterdir()
    assert path.stat().st_size <= days.DAY_BYTES
    [(_, stored)] = days.read(tmp_path, 1, pytest.fail)
    workloads = [(account, each) for account, each in stored.accounts if account.workload]
    assert sum(each.refusals for _, each in workloads) == 2 * 8 * 600 * WIDEST.refusals
    assert Account("(exec)", 2, names[0], 2**62) in dict(workloads)  # others had room left


def test_only_the_last_days_are_kept(tmp_path):
    for ago in range(1, 100):
        (tmp_path / f"{days.today() - timedelta(ago)}.json").touch()
    days.OpenDay(tmp_path, days.today(), simulated=False).prepare_saving()()
    kept = sorted(path.stem for path in tmp_path.iterdir())
    assert (len(kept), kept[-1]) == (days.KEPT_DAYS, str(days.today()))
