"""What the commands share."""

import os
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from sublet.settings import StateDir
from sublet.system.files import socket_address
from sublet.system.places import SYSTEM_STATE
from sublet_statemachine.sizes import parse_size

Command = TypeVar("Command", bound=Callable[..., Any])


def option(flag: str, *names: str, **settings: Any) -> Callable[[Command], Command]:
    """An option that the matching SUBLET_* variable sets too."""
    variable = "SUBLET_" + flag.removeprefix("--").upper().replace("-", "_")
    return click.option(flag, *names, envvar=variable, show_envvar=True, **settings)


def _default_state_dir() -> Path:
    """A user's own daemon comes before the machine's, and a running one before one that ran."""
    if os.geteuid() == 0:
        return SYSTEM_STATE
    own = Path.home() / ".local/state/sublet"
    if click.get_current_context().command.name == "run" or _listens(StateDir(own).control_socket):
        return own
    is_machines = os.path.lexists(StateDir(SYSTEM_STATE).control_socket)
    return SYSTEM_STATE if is_machines or not os.path.lexists(own) else own


def _listens(path: Path) -> bool:
    try:
        with socket.socket(socket.AF_UNIX) as connection, socket_address(path) as address:
            connection.settimeout(1)
            connection.connect(address)
    except OSError as error:
        return isinstance(error, TimeoutError | BlockingIOError)
    return True


state_option = option(
    "--state-dir",
    "state",
    type=click.Path(file_okay=False, readable=False, resolve_path=True, path_type=Path),
    default=_default_state_dir,
    show_default="/var/lib/sublet, or ~/.local/state/sublet for a user's own daemon",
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
