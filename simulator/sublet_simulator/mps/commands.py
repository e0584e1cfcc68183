"""The commands of both protocols, except quitting. Each returns the lines to print."""

import contextlib
from pathlib import Path

from sublet_simulator import uuid
from sublet_simulator.mps.clients import Client, Clients
from sublet_simulator.mps.servers import ServerDied, Servers
from sublet_simulator.mps.settings import DEFAULT, Settings

STATUS_IN_V3 = {"INITIALIZING": "Initializing", "ACTIVE": "Ready", "FAULT": "Fault"}
SERVER_COLUMNS = [
    "NAME",
    "UID",
    "PID",
    "STATUS",
    "PIPE-DIRECTORY",
    "ALLOWED-DEVICES",
    "CONTEXT-IDS",
]
CLIENT_COLUMNS = ["PID", "SERVER", "DEVICE", "MAWS NS", "CMD"]
PS_COLUMNS = ["PID", "ID", "SERVER", "DEVICE", "NAMESPACE", "COMMAND"]


class Refused(Exception):
    """Protocol 3 reports a failure in its exit status. Protocol 2 never does."""


async def run_v2(words: list[str], servers: Servers, clients: Clients) -> list[str]:
    by_pid = {str(server.pid): server for server in servers.running()}
    match words:
        case ["get_server_list"]:
            return list(by_pid)
        case ["get_client_list" | "get_server_status" | "terminate_client", pid, *_] if (
            pid not in by_pid
        ):
            return [f"Server {pid} not found"]
        case ["get_client_list", pid]:
            return [str(client.pid) for client in clients.of(by_pid[pid])]
        case ["get_server_status", pid]:
            return [by_pid[pid].status]
        case ["terminate_client", pid, client_pid]:
            return ["0" if await _terminate(clients, clients.of(by_pid[pid]), client_pid) else "1"]
        case ["start_server", "-uid", uid] if uid.isdecimal():
            with contextlib.suppress(ServerDied):
                await (await servers.serving(DEFAULT, int(uid))).ping()
            return []
        case ["ps"] | ["ps", "-p", _]:
            rows = [
                [c.pid, number, c.server.pid, uuid(gpu)[:17], _pid_namespace(c), _command(c)]
                for c in clients.listed()
                if c.server and words[2:] in ([], [str(c.server.pid)])
                for number, gpu in enumerate(c.contexts.elements())
            ]
            return _table(PS_COLUMNS, rows, [])
    return ["Invalid command"]


async def run_v3(
    words: list[str], settings: Settings, servers: Servers, clients: Clients
) -> list[str]:
    match words:
        case ["server", "list", *options]:
            top = settings.pipe_directory
            rows = [
                [s.name, s.uid, s.pid, STATUS_IN_V3[s.status], top / s.name, "", ""]
                for s in servers.running()
            ]
            return _table(SERVER_COLUMNS, rows, options)
        case ["client", "list", *options]:
            rows = [
                [c.pid, c.endpoint.server, uuid(gpu), _mps_namespace(c), _command(c)]
                for c in clients.listed()
                for gpu in c.contexts
            ]
            return _table(CLIENT_COLUMNS, rows, options)
        case ["client", "terminate", pid]:
            if not await _terminate(clients, clients.listed(), pid):
                raise Refused(f"Client {pid} not found")
            return []
    raise Refused(f"Invalid command: {' '.join(words)}")


async def _terminate(clients: Clients, among: list[Client], pid: str) -> bool:
    for client in among:
        if str(client.pid) == pid:
            with contextlib.suppress(ServerDied):
                await clients.terminate(client)
                return True
    return False


def _table(columns: list[str], rows: list[list[object]], options: list[str]) -> list[str]:
    if unknown := set(options) - {"--all", "--format=csv", "--format=csv,noheader"}:
        raise Refused(f"Invalid option: {min(unknown)}")
    cells = [[str(cell) for cell in row] for row in rows]
    if "--format=csv,noheader" in options:
        return [",".join(row) for row in cells]
    if "--format=csv" in options:
        return [",".join(row) for row in [columns, *cells]]
    return ["  ".join(cell.ljust(8) for cell in row).rstrip() for row in [columns, *cells]]


def _mps_namespace(client: Client) -> str:
    return f"{client.endpoint.server}/{client.endpoint.namespace} (0)"


def _pid_namespace(client: Client) -> int:
    try:
        return Path(f"/proc/{client.pid}/ns/pid").stat().st_ino
    except OSError:
        return 0


def _command(client: Client) -> str:
    try:
        return Path(f"/proc/{client.pid}/comm").read_text().strip()
    except OSError:
        return "?"
