"""The commands' end of the daemon's socket."""

import json
import socket
from typing import Any

import click

from sublet.cli.options import printable
from sublet.settings import StateDir
from sublet.system.files import socket_address

ANSWER_SECONDS = 20


def ask(
    state: StateDir, command: str, seconds: float = ANSWER_SECONDS, **arguments: Any
) -> dict[str, Any]:
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM) as connection:
            with socket_address(state.control_socket) as address:
                connection.connect(address)
            connection.settimeout(seconds)
            connection.sendall(json.dumps({"command": command, **arguments}).encode() + b"\n")
            answer: dict[str, Any] = json.loads(connection.makefile("rb").readline())
    except (FileNotFoundError, ConnectionRefusedError):
        raise click.ClickException(
            f"no daemon is running with {state.root}; start one with `sublet run`, or set "
            "SUBLET_STATE_DIR to its state folder"
        ) from None
    except PermissionError:
        raise click.ClickException("only root and the daemon's own user may ask it") from None
    except (OSError, ValueError) as error:
        raise click.ClickException(f"the daemon did not answer: {error}") from None
    if "error" in answer:
        raise click.ClickException(printable(answer["error"]))
    return answer
