"""`sublet report`. It reads the days' records itself, so it works when the daemon does not."""

import csv
import json
import os
import sys
from contextlib import suppress
from typing import Any

import click

from sublet.cli import report_text, terminal
from sublet.cli.client import AwayError, ask
from sublet.cli.options import json_option, option, printable, state_option
from sublet.settings import StateDir
from sublet.system.errors import StartError
from sublet.system.places import USAGE
from sublet_statemachine.sizes import GIB
from sublet_statemachine.spending import Account, Day, Spending, total

Json = dict[str, Any]

HOUR = 3600
_GAIN = ("whole_gpus_needed", "whole_gpu_hours_needed", "gpus_used", "gpu_hours_used")


@click.command()
@option("--days", type=click.IntRange(1, 90), default=30, help="Today, and the days before it.")
@json_option
@option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@state_option
def report(state: StateDir, days: int, as_json: bool, as_csv: bool) -> None:
    """Show what each workload and namespace requested and used, and what sharing gained."""
    if as_json and as_csv:
        raise click.UsageError("give --json or --csv, not both")
    with suppress(AwayError):
        ask(state, "report")  # it stores its latest figures
    figures = _figures(state, days)
    if as_json:
        click.echo(json.dumps(figures, indent=2))
    elif as_csv:
        _write_csv(figures)
    else:
        terminal.show(report_text.lines(figures))


def _figures(state: StateDir, count: int) -> Json:
    from sublet.reporting import days

    def warn(damage: Exception) -> None:
        click.echo(printable(f"warning: {damage}"), err=True)

    if not os.access(state.history, os.R_OK):
        raise click.ClickException(
            "only root and the daemon's own user may run `sublet report`"
            if os.path.lexists(state.history)
            else f"no daemon has run with {state.root}; set SUBLET_STATE_DIR to its state folder"
        )
    try:
        stored = dict(days.read(state.root / USAGE, count, warn))
    except StartError as error:
        raise click.ClickException(str(error)) from None
    whole = total(stored.values())
    rows = [_row(*each) for each in whole.accounts]
    return {
        "first_day": min(map(str, stored), default=None),
        "last_day": max(map(str, stored), default=None),
        "simulated": whole.simulated,
        "namespaces": [row for row in rows if row["workload"] is None],
        "workloads": [row for row in rows if row["workload"] is not None],
        "sharing": _gain(whole),
    }


def _row(account: Account, spending: Spending) -> Json:
    compute_used = spending.compute_used
    return {
        "namespace": account.namespace,
        "user": None if account.user is None else terminal.user(account.user),
        "workload": account.workload,
        "request_bytes": spending.request,
        "peak_bytes": spending.peak,
        "suggested_request_bytes": spending.suggestion,
        "refused_allocations": spending.refusals,
        "hours": _hours(spending.seconds),
        "guaranteed_gib_hours": _hours(spending.guaranteed / GIB),
        "used_gib_hours": _hours(spending.used / GIB),
        "borrowed_gib_hours": _hours(spending.borrowed / GIB),
        "idle_gib_hours": _hours(spending.idle / GIB),
        "compute_guaranteed_hours": _hours(spending.compute_guaranteed),
        "compute_used_hours": None if compute_used is None else _hours(compute_used),
    }


def _gain(whole: Day) -> Json:
    use = whole.occupancy
    figures = use.most_shares, _hours(use.share_seconds), use.most_gpus, _hours(use.gpu_seconds)
    return dict(zip(_GAIN, figures, strict=True))


def _hours(seconds: float) -> float:
    return round(seconds / HOUR, 6)


def _write_csv(figures: Json) -> None:
    columns = ["kind", *_row(Account(""), Spending()), *_GAIN]
    writer = csv.DictWriter(sys.stdout, columns, lineterminator="\n")
    writer.writeheader()
    for kind in ("workload", "namespace"):
        for row in figures[f"{kind}s"]:
            writer.writerow({"kind": kind} | {key: _cell(value) for key, value in row.items()})
    writer.writerow({"kind": "sharing", **figures["sharing"]})


def _cell(value: object) -> object:
    """A spreadsheet would run a name that starts like a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
