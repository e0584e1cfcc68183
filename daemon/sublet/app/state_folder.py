"""Makes the state folder this daemon's own."""

import fcntl
import os
import resource
import socket

from sublet.settings import Settings, StateDir
from sublet.system.errors import StartError
from sublet.system.files import listen_at
from sublet.system.places import USERS_SOCKET

USERS_BACKLOG = 64  # short, as one user's flood fills it and the others wait behind that


def take_state_dir(state: StateDir) -> None:
    if any(character in str(state.root) for character in " :\t\n"):
        raise StartError(f"{str(state.root)!r}: the loader allows no space or colon in this path")
    os.umask(0o022)  # tenants of any user read their folders
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        state.root.mkdir(parents=True, exist_ok=True)
        lock = os.open(state.root / "lock", os.O_CREAT | os.O_RDWR, 0o600)
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        state.tenants.mkdir(0o711, exist_ok=True)
        state.mps.mkdir(0o711, exist_ok=True)
        state.private.mkdir(0o700, exist_ok=True)
        for private in (state.gpus, state.libraries, state.history, state.uncleared, state.spare):
            private.mkdir(0o700, exist_ok=True)
    except BlockingIOError:
        raise StartError(f"another sublet daemon is running with {state.root}") from None
    except OSError as error:
        raise StartError(f"cannot use {state.root}: {error.strerror}; set --state-dir") from error


def serves_users(settings: Settings) -> bool:
    """Only root can act on their processes. Under Kubernetes, the room is the scheduler's."""
    return settings.standalone and os.geteuid() == 0


def open_sockets(settings: Settings) -> list[socket.socket]:
    close_sockets(settings.state)
    path = settings.state.root / USERS_SOCKET
    users = [listen_at(path, 0o666, USERS_BACKLOG)] if serves_users(settings) else []
    return [*users, listen_at(settings.state.control_socket, 0o600)]


def close_sockets(state: StateDir) -> None:
    state.control_socket.unlink(missing_ok=True)
    (state.root / USERS_SOCKET).unlink(missing_ok=True)
