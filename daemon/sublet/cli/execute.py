"""`sublet exec`."""

import os
import signal
import sys
from pathlib import PurePath
from typing import Any

import click

from sublet.cli.options import option, printable
from sublet.cli.terms import ask_for_tenant, terms_options
from sublet.cli.wrapping import check_not_wrapped
from sublet.settings import StateDir


@click.command("exec", context_settings={"allow_interspersed_args": False})
@terms_options
@option("--name", help="What status and reports call it.", show_default="COMMAND-PID")
@click.argument("command", nargs=-1, required=True)
def execute(state: StateDir, command: tuple[str, ...], name: str | None, **terms: Any) -> None:
    """Run COMMAND as a tenant.

    This process becomes the command, so its streams, signals and exit status are the command's.
    """
    check_not_wrapped(command)
    log = os.fstat(sys.stderr.fileno()) if sys.stderr else None
    terms["stderr"] = log and (log.st_dev, log.st_ino)  # so that it is told from a data file
    name = name or f"{PurePath(command[0]).name}-{os.getpid()}"
    given = ask_for_tenant(state, "exec", name, **terms)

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
