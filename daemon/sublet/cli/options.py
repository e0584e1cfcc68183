"""What the commands share."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from sublet.settings import StateDir
from sublet_statemachine.sizes import parse_size

Command = TypeVar("Command", bound=Callable[..., Any])


def option(flag: str, *names: str, **settings: Any) -> Callable[[Command], Command]:
    """An option that the matching SUBLET_* variable sets too."""
    variable = "SUBLET_" + flag.removeprefix("--").upper().replace("-", "_")
    return click.option(flag, *names, envvar=variable, show_envvar=True, **settings)


def _default_state_dir() -> Path:
    return Path("/var/lib/sublet") if os.geteuid() == 0 else Path.home() / ".local/state/sublet"


state_option = option(
    "--state-dir",
    "state",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=_default_state_dir,
    show_default="/var/lib/sublet for root, else ~/.local/state/sublet",
    callback=lambda _context, _option, path: StateDir(path),
    help="Where the daemon keeps its state and its socket.",
)
json_option = option("--json", "as_json", is_flag=True, help="Print JSON.")


def to_size(_context: click.Context, _option: click.Parameter, text: str | None) -> int | None:
    try:
        return None if text is None else parse_size(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def printable(text: str) -> str:
    """Names come from users, and must not be able to steer a terminal or forge a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
