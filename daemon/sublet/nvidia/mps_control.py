"""Speaks to `nvidia-cuda-mps-control`, in protocol 2 or 3."""

import csv
import os
from dataclasses import dataclass
from pathlib import Path

from sublet.system.subprocesses import HelperError, run

SHARED_PIPES = Path("shared/default")
_CONFIGURATION = """\
schema_version = "1.0"
[features.memacct]
enabled = true
audit_log = true
[features.context-share]
"""
_SM_SHARING = 'enabled = true\ndefault_socket = "off"\n[servers.shared]\n'
_LAST_WITHOUT_MULTIUSER = 535


def sm_sharing_fault(driver_version: str) -> str | None:
    major = driver_version.partition(".")[0]
    if not major.isdecimal() or int(major) > _LAST_WITHOUT_MULTIUSER:
        return None
    return (
        f"the MPS of driver {driver_version} can neither serve several users nor report a fault, "
        "so sm-sharing is refused; use time-slicing, or a newer driver"
    )


@dataclass(frozen=True)
class Server:
    pid: int
    faulted: bool


class Protocol2:
    def __init__(self, tool: str, folder: Path) -> None:
        self.tool = tool
        self.folder = folder
        self.pipes = folder / "pipes"
        self.logs = folder / "logs"
        self.client_pipes = self.pipes
        # A device list meant for the daemon would renumber the GPUs of every client.
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("CUDA_")}
        self.environment["CUDA_MPS_PIPE_DIRECTORY"] = str(self.pipes)
        self.environment["CUDA_MPS_LOG_DIRECTORY"] = str(self.logs)

    def start_command(self) -> list[str]:
        # One server for every UID; otherwise a second user waits until the first has left.
        return [self.tool, "-f", *(["-multiuser-server"] if os.geteuid() == 0 else [])]

    async def servers(self, seconds: float) -> list[Server]:
        return [
            Server(pid, "FAULT" in await self._say(f"get_server_status {pid}", seconds))
            for pid in _numbers(await self._say("get_server_list", seconds))
        ]

    async def terminate(self, server: int, client: int, seconds: float) -> None:
        answer = await self._say(f"terminate_client {server} {client}", seconds)
        if answer != "0":  # the exit status is no proof
            raise HelperError(f"terminate_client answered {answer[:200]!r}")

    async def quit(self, seconds: float) -> None:
        await self._say("quit", seconds)

    async def _say(self, command: str, seconds: float) -> str:
        return await run([self.tool], self.environment, seconds, f"{command}\n")


class Protocol3(Protocol2):
    def __init__(self, tool: str, folder: Path, sm_sharing: bool) -> None:
        super().__init__(tool, folder)
        self._sm_sharing = sm_sharing
        if sm_sharing:
            self.client_pipes = self.pipes / SHARED_PIPES

    def start_command(self) -> list[str]:
        configuration = self.folder / "mps-control.toml"
        sharing = _SM_SHARING if self._sm_sharing else "enabled = false\n"
        configuration.write_text(_CONFIGURATION + sharing)
        multiuser = ["-m"] if self._sm_sharing else []
        return [self.tool, "-p", "3", *multiuser, "-f", "-a", str(configuration)]

    async def servers(self, seconds: float) -> list[Server]:
        listing = await self._call(seconds, "server", "list", "--format=csv,noheader")
        rows = [row for row in csv.reader(listing.splitlines(), skipinitialspace=True) if row[3:]]
        return [
            Server(pid, "fault" in row[3].lower())
            for row in rows
            for pid in _numbers(row[2])
            if pid
        ]

    async def terminate(self, server: int, client: int, seconds: float) -> None:
        await self._call(seconds, "client", "terminate", str(client))

    async def quit(self, seconds: float) -> None:
        await self._call(seconds, "-q")

    async def _call(self, seconds: float, *words: str) -> str:
        return await run([self.tool, "-p", "3", *words], self.environment, seconds)


def _numbers(text: str) -> list[int]:
    return [int(word) for word in text.split() if word.isdecimal()]
