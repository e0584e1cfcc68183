"""Keeps what was used on disk, one record for each day in UTC, for `sublet report`."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import msgspec

from sublet.system import records
from sublet_statemachine.spending import Account, Day, Occupancy, Spending

log = logging.getLogger(__name__)

KEPT_DAYS = 90
DAY_BYTES = 512 << 10
OWNER_BYTES = DAY_BYTES // 4  # so that one owner's many names cannot crowd the others out
OTHERS = "(others)"
_FIGURES_BYTES = 400  # more than a Spending takes as JSON
_RESERVE_BYTES = 2048  # for the day's own figures, and the accounts of last resort


def today() -> date:
    return datetime.now(UTC).date()


class OpenDay:
    """The day that is being added to. Its record stays within DAY_BYTES."""

    def __init__(self, folder: Path, day: date, simulated: bool) -> None:
        self.date = day
        self._folder = folder
        stored = _read(folder, day, lambda damage: log.warning("%s; it starts anew", damage))
        self._simulated = simulated or stored.simulated
        self._accounts: dict[Account, Spending] = {}
        self._bytes: Counter[Account] = Counter()  # by owner
        self._left = DAY_BYTES - _RESERVE_BYTES
        self.occupancy: Occupancy = stored.occupancy
        for account, spending in stored.accounts:
            self._open(account).add(spending)

    def add(self, account: Account, spending: Spending) -> None:
        """What finds no room goes to its owner's others, or else to the node's."""
        choices, last = [account], Account(OTHERS)
        if account.workload is not None:
            choices.append(replace(account.owner, workload=OTHERS))
            last = Account(OTHERS, workload=OTHERS)
        self._open(next(filter(self._has_room, choices), last)).add(spending)

    def _has_room(self, account: Account) -> bool:
        if account in self._accounts:
            return True
        is_needed = account.workload in (None, OTHERS)
        is_within_share = self._bytes[account.owner] < OWNER_BYTES
        return _size_of(account) <= self._left and (is_needed or is_within_share)

    def _open(self, account: Account) -> Spending:
        if account not in self._accounts:
            self._accounts[account] = Spending()
            self._bytes[account.owner] += _size_of(account)
            self._left -= _size_of(account)
        return self._accounts[account]

    def prepare_saving(self) -> Callable[[], None]:
        """Returns what writes the figures as they are now. That blocks: keep it off the loop."""
        accounts = [(account, replace(each)) for account, each in self._accounts.items()]
        record = Day(accounts, replace(self.occupancy), self._simulated)

        def save() -> None:
            self._folder.mkdir(0o700, exist_ok=True)
            records.write(self._folder / f"{self.date}.json", record, sync=True, copy=False)
            for path in sorted(self._folder.glob("[0-9]*.json"))[:-KEPT_DAYS]:
                path.unlink()

        return save


def read(
    folder: Path, count: int, on_damage: Callable[[records.DamagedError], None]
) -> Iterator[tuple[date, Day]]:
    """Those of the last days on which there were tenants, oldest first. Needs no daemon."""
    for ago in reversed(range(count)):
        day = today() - timedelta(ago)
        if (record := _read(folder, day, on_damage)).accounts:
            yield day, record


def _read(folder: Path, day: date, on_damage: Callable[[records.DamagedError], None]) -> Day:
    try:
        return records.read(folder / f"{day}.json", Day) or Day()
    except records.DamagedError as damage:
        on_damage(damage)
        return Day()


def _size_of(account: Account) -> int:
    return len(msgspec.json.format(msgspec.json.encode(account), indent=0)) + _FIGURES_BYTES
