"""The report, laid out for people."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import click

from sublet.cli import terminal
from sublet.cli.options import printable

Json = dict[str, Any]

_SIZES = ("request", "peak", "suggested_request")
_GIB_HOURS = ("guaranteed", "borrowed", "idle")


def lines(report: Json) -> list[str]:
    if not report["workloads"]:
        return ["Nothing to report: no tenant has run in that time."]
    days = " to ".join(dict.fromkeys([report["first_day"], report["last_day"]]))
    simulated = ", on the simulated driver" if report["simulated"] else ""
    text = [f"{days} (UTC){simulated}", "", *_table(report), ""]
    if any(row["refused_allocations"] for row in report["workloads"]):
        text += [*terminal.wrap("It was refused memory, so it may need more.", "* "), ""]
    return text + terminal.wrap(_gain(report["sharing"]))


def _table(report: Json) -> Iterator[str]:
    """The name comes last, where it can be of any length."""
    workloads = defaultdict(list)
    for row in report["workloads"]:
        workloads[row["namespace"], row["user"]].append(row)
    yield f"{'':31}{' GiB-hours ':-^29}"
    yield "  REQUEST     PEAK  SUGGESTED  GUARANTEED BORROWED     IDLE  NAMESPACE, WORKLOAD"
    for owner in report["namespaces"]:
        name = f"user {owner['user']}" if owner["user"] else owner["namespace"]
        yield click.style(_line(owner, name), bold=True)
        for row in workloads[owner["namespace"], owner["user"]]:
            yield _line(row, f"  {row['workload']}")


def _line(row: Json, name: str) -> str:
    request, peak, suggested = (terminal.size(row[f"{key}_bytes"]) for key in _SIZES)
    guaranteed, borrowed, idle = (_number(row[f"{key}_gib_hours"]) for key in _GIB_HOURS)
    mark = "*" if row["refused_allocations"] else " "
    sizes = f"{request:>9}{peak:>9}{suggested:>11}{mark}"
    return f"{sizes}{guaranteed:>11}{borrowed:>9}{idle:>9}  {printable(name)}"


def _gain(gain: Json) -> str:
    needed, used = gain["whole_gpus_needed"], gain["gpus_used"]
    return (
        f"Without sharing, this work would have needed {needed} whole GPU{'s' * (needed != 1)} "
        f"and {_number(gain['whole_gpu_hours_needed'])} GPU-hours. It ran on {used}, in "
        f"{_number(gain['gpu_hours_used'])} GPU-hours."
    )


def _number(hours: float) -> str:
    if hours >= 1:
        return f"{hours:.{0 if hours >= 100 else 1}f}"
    return f"{hours:.3f}" if hours >= 0.001 else "<0.001" if hours else "0"
