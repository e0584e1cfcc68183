"""guard/pages.h and pages.py describe the same bytes."""

import ctypes
import subprocess

from sublet.guard import pages, slots
from sublet_statemachine.turns import ROUND_SECONDS
from support.programs import compile_c

STRUCTURES = {"terms": pages._Terms, "share": pages._Share, "gpu_page": pages._Gpu}
STRUCTURES["time_share"] = pages._TimeShare

# A C expression, and what the daemon takes it to be.
EXPECTED = {
    "PAGES_VERSION": pages.PAGES_VERSION,
    "MAX_SLOTS": pages.MAX_SLOTS,
    "MAX_GPUS": pages.MAX_GPUS,
    "LASTING_LOCK_STEP": slots.LASTING_LOCK_STEP,
    "MAX_TURNS": pages.MAX_TURNS,
    "TURN_UNIT_NS": pages.TURN_UNIT_NS,
    "ROUND_NS": round(ROUND_SECONDS * 1e9),
    "sizeof(struct turn)": pages._TURN.size,
    "sizeof(struct timesheet)": pages._TIMESHEET.size,
    "sizeof(struct unheard)": pages._UNHEARD.size,
    "offsetof(struct timesheet, times[FIRST])": 8,
    "offsetof(struct timesheet, times[HELD_BACK])": 32,
    "offsetof(struct timesheet, overran)": pages._TIMESHEET.size - 8 - 8 * pages.OVERRUN_PLACES,
    "offsetof(struct ledger_end, timesheets)": pages._REACHES.size,
    "offsetof(struct notes, bytes[KEEPS_TURNS])": pages._NOTES.size - 8,
    "sizeof(struct notes)": pages._NOTES.size,
    "offsetof(struct ledger_end, notes)": pages._REACHES.size
    + pages.MAX_GPUS * (pages._TIMESHEET.size + pages._UNHEARD.size),
    **{flag.name: flag.value for flag in pages.Flags},
    **{f"sizeof(struct {name})": ctypes.sizeof(mirror) for name, mirror in STRUCTURES.items()},
    **{
        f"offsetof(struct {name}, {field})": getattr(mirror, field).offset
        for name, mirror in STRUCTURES.items()
        for field, _ in mirror._fields_
    },
    "offsetof(struct terms, shares)": ctypes.sizeof(pages._Terms),
    "offsetof(struct ledger, slots_used)": 0,
    "offsetof(struct ledger, slots)": pages._LEDGER_HEADER.size,
    "offsetof(struct ledger, accounts)": pages._ACCOUNTS_OFFSET,
    "sizeof(struct slot)": pages._SLOT.size,
    "offsetof(struct slot, changes)": 0,
    "offsetof(struct slot, live)": 4,
    "sizeof(struct account)": pages._ACCOUNT.size,
    "offsetof(struct account, bytes[ALLOCATED])": 0,
    "offsetof(struct account, bytes[POOLED])": 16,
}


def test_the_guard_and_the_daemon_agree_on_the_layout(tmp_path):
    lines = [f"#include <{name}.h>" for name in ("stddef", "stdio", "pages")]
    lines += ["int main(void) {", *(f'printf("%zu ", (size_t){each});' for each in EXPECTED), "}"]
    (tmp_path / "layout.c").write_text("\n".join(lines))
    output = subprocess.check_output([compile_c(tmp_path / "layout", tmp_path / "layout.c")])
    assert dict(zip(EXPECTED, map(int, output.split()), strict=True)) == EXPECTED
