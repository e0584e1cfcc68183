"""The chart's preStop hook: stays behind, and stops MPS once its last tenant has left.

MPS outlives the Pod for its tenants' sake. If no daemon follows, as in a driver upgrade or at
removal, nothing else would stop it, and it would keep the driver loaded.
"""

import asyncio
import concurrent.futures.thread  # noqa: F401 - now, since the image may be gone when it is needed
import os
import socket
import time
from pathlib import Path

from sublet.driver_files import MPS_TOOL
from sublet.membership import find_member
from sublet.mps.control import Protocol2
from sublet.mps.process import ControlDaemon, join_cgroups_of_init
from sublet.procfs import Handle, peer_of
from sublet.state_dir import StateDir, read_record, socket_address
from sublet.tenant import Tenant

POLL_SECONDS = 0.5


def daemon_pid(state: StateDir) -> int | None:
    try:
        with socket.socket(socket.AF_UNIX) as peer, socket_address(state.control_socket) as address:
            peer.connect(address)
            return peer_of(peer).pid
    except OSError:
        return None


def find_client(state: StateDir) -> Handle | None:
    for path in state.tenants.glob("*.json"):
        if record := read_record(path):
            tenant = Tenant.from_record(path.with_suffix(""), record)
            if tenant.is_mps_client and (member := find_member(tenant)):
                return member
    return None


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
