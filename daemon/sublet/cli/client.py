"""The commands' end of the daemon's sockets."""

import json
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from sublet.cli.options import printable
from sublet.settings import StateDir
from sublet.system.files import socket_address
from sublet.system.places import USERS_SOCKET

ANSWER_SECONDS = 20


class AwayError(click.ClickException):
    """No daemon is running, or it stopped before it had answered."""


def ask(
    state: StateDir,
    command: str,
    seconds: float = ANSWER_SECONDS,
    on_waiting: Callable[[str], None] = print,
    **arguments: Any,
) -> dict[str, Any]:
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM) as connection:
            _connect(connection, state)
            connection.settimeout(seconds)
            with suppress(BrokenPipeError):  # it has turned us away, and said why
                connection.sendall(json.dumps({"command": command, **arguments}).encode() + b"\n")
            with connection.makefile("rb") as lines:
                while "waiting_for" in (answer := dict(json.loads(lines.readline()))):
                    connection.settimeout(None)
                    on_waiting(printable(answer["waiting_for"]))
    except (FileNotFoundError, ConnectionRefusedError):
        raise AwayError(
            f"no daemon is running with {state.root}; start one with `sublet run`, or set "
            "SUBLET_STATE_DIR to its state folder"
        ) from None
    except PermissionError:
        raise click.ClickException(
            f"only root and the daemon's own user may ask the daemon of {state.root}; to serve "
            "every user, root must run it with --standalone"
        ) from None
    except (OSError, ValueError) as error:
        raise AwayError(f"the daemon did not answer: {error}") from None
    if "error" in answer:
        raise click.ClickException(printable(answer["error"]))
    return answer


def _connect(connection: socket.socket, state: StateDir) -> None:
    def to(path: Path) -> None:
        with socket_address(path) as address:
            connection.connect(address)

    try:
        to(state.control_socket)
    except PermissionError:
        if not (state.root / USERS_SOCKET).exists():
            raise
        to(state.root / USERS_SOCKET)
