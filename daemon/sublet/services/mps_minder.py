"""The chart's preStop hook: stays behind, and stops MPS once its last tenant has left.

MPS outlives the Pod for its tenants' sake. If no daemon follows, as in a driver upgrade or at
removal, nothing else would stop it, and it would keep the driver loaded.
"""

import asyncio
import concurrent.futures.thread  # noqa: F401 - now, since the image may be gone when it is needed
import os
import socket
import time
from contextlib import suppress
from pathlib import Path

from sublet.node.membership import TenantIndex
from sublet.node.record import TenantRecord
from sublet.nvidia.driver_files import MPS_TOOL
from sublet.nvidia.mps_control import Protocol2
from sublet.nvidia.mps_daemon import ControlDaemon
from sublet.settings import StateDir
from sublet.system import records
from sublet.system.cgroups import join_cgroups_of_init
from sublet.system.files import socket_address
from sublet.system.procfs import Handle, peer_of

POLL_SECONDS = 0.5


def daemon_pid(state: StateDir) -> int | None:
    try:
        with socket.socket(socket.AF_UNIX) as peer, socket_address(state.control_socket) as address:
            peer.connect(address)
            return peer_of(peer).pid
    except OSError:
        return None


def find_client(state: StateDir) -> Handle | None:
    clients = TenantIndex()
    for path in state.tenants.glob("*.json"):
        with suppress(records.DamagedError):  # the daemon reports that; nobody hears this process
            if (record := records.read(path, TenantRecord)) and record.is_mps_client:
                clients.add(path.with_suffix(""), record.subject.container, record.anchor)
                for member in record.members:
                    clients.add(path.with_suffix(""), member.container, member.anchor)
    return next(iter(clients.find_members().values()), None)


def mind(state: StateDir, leaving_daemon: int | None) -> None:
    while leaving_daemon and daemon_pid(state) == leaving_daemon:
        time.sleep(POLL_SECONDS)
    if not state.mps.exists():
        return
    mps = ControlDaemon(Protocol2(MPS_TOOL, state.mps), detach=False)
    client = None
    while mps.exists and not daemon_pid(state):
        if client and not client.has_exited():
            time.sleep(POLL_SECONDS)
        elif not (client := find_client(state)) and not daemon_pid(state):
            asyncio.run(mps.stop(gently=False))  # its tool may have gone with the container


def main() -> None:
    state = StateDir(Path(os.environ["SUBLET_STATE_DIR"]))
    leaving_daemon = daemon_pid(state)
    join_cgroups_of_init(os.getpid())
    if os.fork() == 0:
        os.setsid()
        nowhere = os.open(os.devnull, os.O_RDWR)
        for stream in range(3):  # the runtime waits until the hook's streams are closed
            os.dup2(nowhere, stream)
        mind(state, leaving_daemon)


if __name__ == "__main__":
    main()
