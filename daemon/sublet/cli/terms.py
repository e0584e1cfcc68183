"""What `sublet exec` and `sublet device` share: the options for a tenant, and asking for it."""

import os
import time
from functools import reduce
from typing import Any

import click

from sublet.cli.client import AwayError, ask
from sublet.cli.options import Command, option, printable, state_option, to_size
from sublet.settings import StateDir
from sublet_statemachine.fraction import Mode, OnReclaim

LONGEST_NAME = 253
REJOIN_SECONDS = 0.2

_OPTIONS = (
    option("--request", required=True, callback=to_size, metavar="SIZE", help="Guaranteed memory."),
    option(
        "--limit", callback=to_size, metavar="SIZE", help="The cap.", show_default="the request"
    ),
    option(
        "--gpu",
        "gpus",
        multiple=True,
        metavar="INDEX_OR_UUID",
        help="Repeat for several; the sizes apply to each.",
        show_default="the one with most room",
    ),
    option("--wait", is_flag=True, help="If there is no room, wait in line for it."),
    option("--mode", type=click.Choice([m.value for m in Mode]), default=Mode.TIME_SLICING.value),
    option("--sm-limit", type=click.IntRange(1, 100), help="Percent of the SMs, for sm-sharing."),
    option(
        "--compute-request",
        type=click.IntRange(0, 100),
        default=0,
        help="Percent of each GPU's time that it gets whenever it has work.",
    ),
    option(
        "--compute-limit",
        type=click.IntRange(1, 100),
        default=100,
        help="The most that it takes of that time, even on an idle GPU.",
    ),
    option("--urgent", is_flag=True, help="Its work goes first, within its compute request."),
    option("--priority", default=0, help="Lower gives borrowed memory back first."),
    option(
        "--on-reclaim",
        type=click.Choice([action.value for action in OnReclaim]),
        show_default="the daemon's",
        help="How it gives borrowed memory back.",
    ),
    state_option,
)


def terms_options(command: Command) -> Command:
    return reduce(lambda decorated, add: add(decorated), reversed(_OPTIONS), command)


def ask_for_tenant(state: StateDir, command: str, name: str, **terms: Any) -> dict[str, Any]:
    """One that waits keeps its place across a restart of the daemon."""
    terms |= {"name": printable(name)[:LONGEST_NAME], "limit": terms["limit"] or terms["request"]}
    # Inside a tenant the variable is ours, and no reason to refuse a GPU that was asked for.
    if not (terms["gpus"] and "SUBLET_TENANT_KEY" in os.environ):
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        terms["visible"] = visible and printable(visible)
    since, said = time.monotonic(), ""

    def say(why: str) -> None:
        nonlocal said
        if why != said:
            click.echo(f"sublet: waiting: {why}", err=True)
        said = why

    while True:
        try:
            answer = ask(state, command, on_waiting=say, waiting_since=since, **terms)
        except AwayError:
            if not said:
                raise
            say("the daemon is away")
            time.sleep(REJOIN_SECONDS)
        else:
            for warning in answer["warnings"]:
                click.echo(f"sublet: warning: {warning}", err=True)
            return answer
