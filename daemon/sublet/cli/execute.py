"""`sublet exec`."""

import os
import signal
import sys
from pathlib import PurePath
from typing import Any

import click

from sublet.cli.client import ask
from sublet.cli.options import option, printable, state_option, to_size
from sublet.settings import StateDir
from sublet_statemachine.fraction import Mode, OnReclaim

LONGEST_NAME = 253


@click.command("exec", context_settings={"allow_interspersed_args": False})
@option("--request", required=True, callback=to_size, metavar="SIZE", help="Guaranteed memory.")
@option("--limit", callback=to_size, metavar="SIZE", help="The cap.", show_default="the request")
@option(
    "--gpu",
    "gpus",
    multiple=True,
    metavar="INDEX_OR_UUID",
    help="Repeat for several; the sizes apply to each.",
    show_default="the first with room",
)
@option("--mode", type=click.Choice([m.value for m in Mode]), default=Mode.TIME_SLICING.value)
@option("--sm-limit", type=click.IntRange(1, 100), help="Percent of the SMs, for sm-sharing.")
@option(
    "--compute-request",
    type=click.IntRange(0, 100),
    default=0,
    help="Percent of each GPU's time that it gets whenever it has work.",
)
@option(
    "--compute-limit",
    type=click.IntRange(1, 100),
    default=100,
    help="The most that it takes of that time, even on an idle GPU.",
)
@option("--urgent", is_flag=True, help="Its work goes first, within its compute request.")
@option("--priority", default=0, help="Lower gives borrowed memory back first.")
@option(
    "--on-reclaim",
    type=click.Choice([action.value for action in OnReclaim]),
    show_default="the daemon's",
    help="How it gives borrowed memory back.",
)
@option("--name", help="What status and reports call it.", show_default="COMMAND-PID")
@state_option
@click.argument("command", nargs=-1, required=True)
def execute(
    state: StateDir,
    command: tuple[str, ...],
    name: str | None,
    request: int,
    limit: int | None,
    **terms: Any,
) -> None:
    """Run COMMAND as a tenant.

    This process becomes the command, so its streams, signals and exit status are the command's.
    """
    name = printable(name or f"{PurePath(command[0]).name}-{os.getpid()}")[:LONGEST_NAME]
    log = os.fstat(sys.stderr.fileno()) if sys.stderr else None
    terms["stderr"] = log and (log.st_dev, log.st_ino)  # so that it is told from a data file
    given = ask(state, "exec", name=name, request=request, limit=limit or request, **terms)
    for warning in given["warnings"]:
        click.echo(f"sublet: warning: {warning}", err=True)

    # A tenant started from within another is a tenant of its own.
    inherited = os.environ.get("LD_PRELOAD", "").replace(":", " ").split()
    others = [path for path in inherited if PurePath(path).name != "libsublet.so"]
    preload = " ".join(dict.fromkeys([*given["preloads"], *others]))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would too
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, os.environ | given["environment"] | {"LD_PRELOAD": preload})
    except OSError as error:
        click.echo(f"sublet: {printable(command[0])}: {error.strerror}", err=True)
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
