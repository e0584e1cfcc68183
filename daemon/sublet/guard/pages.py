"""The pages shared with running guards. guard/pages.h defines the layout."""

import ctypes
import mmap
import os
import struct
import sys
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from enum import IntFlag
from pathlib import Path

from sublet.guard.access import followed
from sublet.guard.slots import SlotOwners
from sublet.system.errors import StartError
from sublet_statemachine.fraction import Compute
from sublet_statemachine.time_use import OVERRUN_PLACES, Timesheet
from sublet_statemachine.turns import Turn
from sublet_statemachine.usage import Account, Usage

PAGES_VERSION = 1
MAX_SLOTS = 1024
MAX_GPUS = 32
MAX_TURNS = 100
TURN_UNIT_NS = 10_000

_LEDGER_HEADER = struct.Struct("II")
_SLOT = struct.Struct("II")
_ACCOUNT = struct.Struct("7q")
_ACCOUNTS_OFFSET = _LEDGER_HEADER.size + MAX_SLOTS * _SLOT.size
_FIRST_SLOTS_END = _LEDGER_HEADER.size + 7 * _SLOT.size  # one cache line
_REACHES = struct.Struct(f"{MAX_GPUS}q")  # only guards use them
_TIMESHEET = struct.Struct(f"8x2q8xq40x{OVERRUN_PLACES}q8x")
_UNHEARD = struct.Struct("2q")
_NOTES = struct.Struct("5q")
_TURN = struct.Struct("4H")


class Flags(IntFlag):
    NEEDS_MPS = 1
    DRIVER_LIMITED = 2
    MAY_SPILL = 4
    TAKES_TURNS = 8


def _all(kind: type, *names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names]


class _Terms(ctypes.Structure):
    _fields_ = _all(ctypes.c_uint32, "version", "gpu_count", "claim_timeout_ms", "flags")


class _Share(ctypes.Structure):
    _fields_ = (
        ("uuid", ctypes.c_uint8 * 16),
        ("request", ctypes.c_int64),
        ("limit", ctypes.c_int64),
        ("strays", ctypes.c_int64),
        ("measured", ctypes.c_uint64 * MAX_SLOTS),
    )


class _TimeShare(ctypes.Structure):
    _fields_ = _all(ctypes.c_uint32, "seat", "request", "limit", "is_urgent", "shared_part")


class _Gpu(ctypes.Structure):
    _fields_ = (
        *_all(ctypes.c_int64, "version", "headroom", "frozen_until", "measured_at", "free"),
        *_all(ctypes.c_int64, "claimable", "possible_borrowers", "turns_until"),
        *_all(ctypes.c_uint32, "bell", "daemon", "beacons_edition", "urgent_turns"),
        ("turns", ctypes.c_uint64 * MAX_TURNS),
        ("coming", ctypes.c_int64),
    )


def _open(path: Path, size: int, mode: int) -> int:
    fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW)
    try:
        os.fchmod(fd, mode)
        os.posix_fallocate(fd, 0, size)  # or a full disk would kill whoever touches the page
    except OSError:
        os.close(fd)
        raise
    return fd


def _map(path: Path, size: int) -> mmap.mmap:
    fd = _open(path, size, 0o644)
    try:
        page = mmap.mmap(fd, size)
    finally:
        os.close(fd)
    if (version := struct.unpack_from("I", page)[0]) not in (0, PAGES_VERSION):
        raise StartError(f"{path} has format version {version}; run the release that wrote it")
    return page


class GpuPage:
    def __init__(self, path: Path, headroom: int) -> None:
        self.path = path
        self._page = _Gpu.from_buffer(_map(path, ctypes.sizeof(_Gpu)))
        self._page.version = PAGES_VERSION
        self._page.headroom = self._headroom = headroom
        self._page.daemon += 1
        self._page.turns_until = 0  # it may be by an earlier boot's clock
        self.renew_beacons()

    def publish(self, usage: Usage) -> None:
        holdings = usage.holdings.values()
        self._page.free = usage.free
        self._page.claimable = usage.free + usage.coming + usage.borrowed
        self._page.possible_borrowers = sum(each.ceiling > each.request for each in holdings)
        self._page.measured_at = round(usage.measured_at * 1e9)

    @property
    def is_frozen(self) -> bool:
        return bool(self._page.frozen_until > time.monotonic_ns())

    def protect(self, frozen_until: float, unlent: int, coming: int) -> None:
        """This also replaces what an earlier daemon left, perhaps by an earlier boot's clock."""
        self._page.headroom = self._headroom + unlent
        self._page.coming = coming
        self._page.frozen_until = round(frozen_until * 1e9)

    def publish_turns(self, turns: Sequence[Turn], seats: Mapping[str, int], until: float) -> None:
        for place, turn in enumerate(turns):
            times = (turn.start, turn.length, turn.requested)
            units = (round(seconds * 1e9 / TURN_UNIT_NS) for seconds in times)
            word = _TURN.pack(seats[turn.tenant], *units)
            self._page.turns[place] = int.from_bytes(word, sys.byteorder)
        if len(turns) < MAX_TURNS:
            self._page.turns[len(turns)] = 0
        self._page.urgent_turns = sum(turn.is_urgent for turn in turns)
        self._page.turns_until = round(until * 1e9)

    def renew_beacons(self) -> None:
        """Has the guards fetch them."""
        self._page.beacons_edition += 1


class TenantPages:
    """Opens a tenant's pages, or creates them. What running guards rely on is left as it is."""

    def __init__(self, folder: Path, gpu_count: int) -> None:
        shares, time_shares = _Share * gpu_count, _TimeShare * gpu_count
        shares_end = ctypes.sizeof(_Terms) + ctypes.sizeof(shares)
        page = _map(folder / "terms", shares_end + ctypes.sizeof(time_shares))
        self._time_shares = time_shares.from_buffer(page, shares_end)
        self._terms = _Terms.from_buffer(page)
        self._terms.version, self._terms.gpu_count = PAGES_VERSION, gpu_count
        self._shares = shares.from_buffer(page, ctypes.sizeof(_Terms))
        self._gpus: list[str] = []
        self._parked: Counter[str] = Counter()
        # Read and never mapped: the tenant could shrink the file under us.
        ledger = followed(folder / "ledger")
        self._times_at = _ACCOUNTS_OFFSET + gpu_count * MAX_SLOTS * _ACCOUNT.size + _REACHES.size
        self._unheard_at = self._times_at + MAX_GPUS * _TIMESHEET.size
        self._notes_at = self._unheard_at + MAX_GPUS * _UNHEARD.size
        ledger_size = self._notes_at + gpu_count * MAX_SLOTS * _NOTES.size
        self._ledger = os.fdopen(_open(ledger, ledger_size, 0o666), "rb", buffering=0)
        self._slot_owners = SlotOwners(self._ledger)

    def assign(self, gpus: Sequence[str], claim_timeout: float) -> None:
        self._gpus = list(gpus)
        self._terms.claim_timeout_ms = round(claim_timeout * 1000)
        for uuid, share in zip(gpus, self._shares, strict=True):
            share.uuid[:] = bytes.fromhex(uuid.removeprefix("GPU-").replace("-", ""))

    def close(self) -> None:
        self._ledger.close()

    def set_flag(self, flag: Flags) -> None:
        self._terms.flags |= flag

    def seat(self, uuid: str) -> int:
        """0 where no turns are taken."""
        return int(self._time_shares[self._gpus.index(uuid)].seat)

    def set_time_share(self, uuid: str, seat: int, compute: Compute) -> None:
        share = self._time_shares[self._gpus.index(uuid)]
        share.seat, share.request, share.is_urgent = seat, compute.request, compute.urgent
        share.limit = compute.limit if compute.limit < 100 else 0
        share.shared_part = share.shared_part or 1000
        takes_turns = any(each.seat for each in self._time_shares)
        others = self._terms.flags & ~int(Flags.TAKES_TURNS)
        self._terms.flags = others | Flags.TAKES_TURNS * takes_turns

    def set_shared_part(self, uuid: str, part: float) -> None:
        self._time_shares[self._gpus.index(uuid)].shared_part = max(1, round(part * 1000))

    def timesheet(self, uuid: str) -> Timesheet:
        times = self._read(_TIMESHEET, self._times_at, self._gpus.index(uuid))
        first, sharing, held, *overran = (each / 1e9 for each in times)
        return Timesheet(first, sharing, held, tuple(overran))

    def keeping_turns(self, uuid: str, pids: Iterable[int]) -> set[int]:
        """Those of its processes whose work a guard can hold."""
        first = self._gpus.index(uuid) * MAX_SLOTS
        slots = self._owners(pids).items()
        return {pid for pid, slot in slots if self._read(_NOTES, self._notes_at, first + slot)[-1]}

    def take_unheard_claims(self, uuid: str) -> tuple[int, int]:
        """How many were given up with no daemon to hear them, and the size of the last."""
        gpu = self._gpus.index(uuid)
        count, size = self._read(_UNHEARD, self._unheard_at, gpu)
        if count:
            at = self._unheard_at + gpu * _UNHEARD.size
            os.pwrite(self._ledger.fileno(), bytes(_UNHEARD.size), at)
        return count, size

    def has_flag(self, flag: Flags) -> bool:
        return bool(self._terms.flags & flag)

    def set_share(self, uuid: str, request: int, limit: int) -> None:
        share = self._shares[self._gpus.index(uuid)]
        share.request, share.limit = request + self._parked[uuid], limit

    def set_parked(self, uuid: str, parked: int) -> None:
        """A guard counts parked bytes as its own, and they must not use the request up."""
        self._shares[self._gpus.index(uuid)].request += parked - self._parked[uuid]
        self._parked[uuid] = parked

    def activity(self) -> bytes:
        """Differs from the last whenever a process has allocated or freed."""
        fd = self._ledger.fileno()
        first = os.pread(fd, _FIRST_SLOTS_END, 0)
        return first if _slots_end(first) <= _FIRST_SLOTS_END else os.pread(fd, _ACCOUNTS_OFFSET, 0)

    def publish(self, uuid: str, used: Mapping[int, int], activity: bytes) -> None:
        """Tells the guards what NVML measured, by PID, after `activity` was read."""
        share = self._shares[self._gpus.index(uuid)]
        slots, changes = self._owners(used), _read_slots(activity)
        for pid, size in used.items():
            if pid in slots and slots[pid] < len(changes):
                share.measured[slots[pid]] = changes[slots[pid]][0] << 32 | -(-size // 1024)
        share.strays = sum(size for pid, size in used.items() if pid not in slots)

    def accounts(self, uuid: str, pids: Iterable[int]) -> dict[int, Account]:
        """By PID. `pids` are the tenant's processes on that GPU, by NVML."""
        slots, accounts = _read_slots(self.activity()), {}
        for pid, slot in self._owners(pids).items():
            place = self._gpus.index(uuid) * MAX_SLOTS + slot
            figures = self._read(_ACCOUNT, _ACCOUNTS_OFFSET, place)
            allocated, _, pooled, _, spilled, spillable, spare = figures
            held, misplaced, in_arenas, in_pools, _ = self._read(_NOTES, self._notes_at, place)
            accounts[pid] = Account(
                allocated=allocated + pooled,
                in_call=slot < len(slots) and slots[slot][0] % 2 == 1,
                spilled=max(0, spilled - held),
                spillable=spillable,
                spare=spare,
                pooled=in_arenas + in_pools,
                misplaced=misplaced,
                held=held,
            )
        return accounts

    def _read(self, row: struct.Struct, table: int, place: int) -> list[int]:
        raw = os.pread(self._ledger.fileno(), row.size, table + place * row.size)
        return [max(0, each) for each in row.unpack(raw.ljust(row.size, b"\0"))]

    def _owners(self, pids: Iterable[int]) -> dict[int, int]:
        slots = enumerate(_read_slots(self.activity()))
        live_slots = [slot for slot, (_, live) in slots if live]
        return self._slot_owners.find(live_slots, pids)


def has_call_under_way(activity: bytes) -> bool:
    return any(changes % 2 and live for changes, live in _read_slots(activity))


def _slots_end(activity: bytes) -> int:
    used: int = _LEDGER_HEADER.unpack_from(activity.ljust(_LEDGER_HEADER.size, b"\0"))[0]
    return _LEDGER_HEADER.size + min(used, MAX_SLOTS) * _SLOT.size


def _read_slots(activity: bytes) -> list[tuple[int, int]]:
    if len(activity) < (end := _slots_end(activity)):
        return []
    return list(_SLOT.iter_unpack(activity[_LEDGER_HEADER.size : end]))
